"""The Recommender and its lists."""
