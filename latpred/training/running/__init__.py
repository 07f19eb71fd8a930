"""The processes that train. Only this package needs PyTorch."""
