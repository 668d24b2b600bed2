"""Turns a log into arrays, labels and tables."""
