"""Runs side by side, in the layout of the papers' tables. Imports no torch."""
