"""Runs, metrics and models in MLflow, and its UI. No other package imports mlflow."""
