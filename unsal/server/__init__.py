"""The HTTP apps: the review page and the prediction service."""
