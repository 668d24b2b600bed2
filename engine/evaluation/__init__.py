"""Measures what the Recommender serves on events that its model never saw."""
