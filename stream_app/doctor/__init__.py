"""Checks a set-up."""
