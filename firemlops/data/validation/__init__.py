"""The Great Expectations suite that validates the data before training."""
