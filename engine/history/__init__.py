"""A user's events, and their state as a model sees it."""
