"""From a log of events to a trained model."""
