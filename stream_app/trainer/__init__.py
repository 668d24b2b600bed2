"""Retrains on a schedule, and promotes what passes the gate."""
