"""Masks in the formats of annotation tools: their encodings, and the readers of `unsal import masks`."""
