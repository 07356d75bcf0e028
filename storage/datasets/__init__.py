"""Discovery of photos, true masks, splits and other files in a directory."""
