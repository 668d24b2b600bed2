"""All that computes: the model, its training, its export and its serving."""
