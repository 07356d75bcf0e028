"""The review page: its HTTP routes, and in `templates/` its files."""
