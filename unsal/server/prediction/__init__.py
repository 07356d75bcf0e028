"""The HTTP service of `unsal serve`."""
