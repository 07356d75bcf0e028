"""Decoding of photos, and encoding of PNGs."""
