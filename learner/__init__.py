"""Networks, training methods, the trainer, prediction and metrics. Takes and returns arrays."""
