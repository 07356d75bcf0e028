"""The square grid, batches of tensors, augmentation and cached encoder outputs."""
