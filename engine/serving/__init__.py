"""User state, caches, retrieval and the Recommender that joins them."""
