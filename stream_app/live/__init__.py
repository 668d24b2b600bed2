"""What the long-running processes that hold a model share: the worker and the API."""
