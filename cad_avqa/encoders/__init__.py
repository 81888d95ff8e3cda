"""Frozen picture, sound and word encoders."""
