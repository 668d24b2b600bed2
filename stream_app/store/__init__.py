"""SQL is the truth: events, the catalogue and the model registry."""
