"""A run's data set, stored state and round steps: moves arrays between `storage` and `learner`."""
