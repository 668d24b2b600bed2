"""Trains the ESU and the heads."""
