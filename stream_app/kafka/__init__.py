"""Clients, topics and publishing."""
