"""Settings, presets, the registry of training methods, and their recipes."""
