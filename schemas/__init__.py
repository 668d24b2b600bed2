"""The messages on the wire, their limits and their JSON Schemas."""
