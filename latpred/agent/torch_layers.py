"""The old path of `runtimes.torch.layers`."""

from .runtimes.torch.layers import LAYERS

__all__ = ["LAYERS"]
