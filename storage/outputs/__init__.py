"""Mask directories, their tables, and the user's corrections."""
