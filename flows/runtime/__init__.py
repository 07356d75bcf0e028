"""Process-wide services: logging and progress, the observer hook, environment variables and error messages."""
