"""The logic of the review page: its photos, their masks and maps, and the jobs that it starts."""
