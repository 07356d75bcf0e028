"""Metrics for saliency maps, class labels and fixations."""
