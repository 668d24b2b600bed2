"""An evaluation as tables, and as one HTML page."""
