"""Inference on photo files: predictions for scoring, and masks as PNG files."""
