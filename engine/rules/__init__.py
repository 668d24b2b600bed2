"""The live catalogue, what each user may be shown, and the order of a list."""
