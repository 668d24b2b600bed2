"""The process that turns events into lists."""
