"""Decoding picture and sound onto one clock."""
