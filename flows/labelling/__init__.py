"""Noisy maps, from photo files into the store."""
