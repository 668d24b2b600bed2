"""Reads files of events, items and users."""
