"""The candidate sources, the index and the GSU."""
