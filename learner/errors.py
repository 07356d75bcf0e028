class LearnerError(ValueError):
    """An error that the user can correct, such as unavailable weights. The message is one line."""
