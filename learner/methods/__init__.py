"""Training methods. A method defines targets and a loss, which `unsal.learner.trainer` optimises."""
