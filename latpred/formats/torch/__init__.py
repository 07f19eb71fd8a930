"""Recording and exporting PyTorch modules, and writing graphs for PyTorch to train."""
