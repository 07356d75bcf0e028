"""Decoding of true masks, class labels and saliency maps."""
