"""Scoring of map directories, rounds and labellers against the truth."""
