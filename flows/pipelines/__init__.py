"""The plain functions that commands and Prefect flows run, and their stages."""
