"""The `unsal` command."""
