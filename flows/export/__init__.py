"""Exports for other software. Each format has one module here and one command in `unsal.cli.export`."""
