"""Which scheme and which cut: predicted without PyTorch or data."""
