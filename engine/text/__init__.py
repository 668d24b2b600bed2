"""Turns an item's text, or the user's own embedding, into a short vector."""
