"""Building blocks that the zoo and the generator share."""

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Tensor


def scaled(channels: float, multiple: int = 8) -> int:
    """The nearest multiple, but never more than 10% lower: the rounding of the MobileNets."""
    rounded = max(multiple, int(channels + multiple / 2) // multiple * multiple)
    return rounded + multiple if rounded < 0.9 * channels else rounded


def squeeze_excite(
    b: GraphBuilder, x: Tensor, pooled: Tensor, squeezed: int, activation: str, gate: str
) -> Tensor:
    """A squeeze-and-excitation block."""
    hidden = b.conv(pooled, squeezed, activation=activation)
    return b.multiply(x, b.conv(hidden, x.channels, activation=gate))


def with_shortcut(b: GraphBuilder, x: Tensor, y: Tensor) -> Tensor:
    """Add the block's input to its output, where their shapes allow it."""
    return b.add(y, x) if x.shape == y.shape else y


def residual(b: GraphBuilder, x: Tensor, y: Tensor, stride: int, activation: str) -> Tensor:
    """Add the block's input to its output, through a projection if their shapes differ."""
    shortcut = x if x.shape == y.shape else b.conv(x, y.channels, 1, stride)
    return b.activation(b.add(y, shortcut), activation)


def shuffle_channels(b: GraphBuilder, x: Tensor, groups: int = 2) -> Tensor:
    """ShuffleNet's channel shuffle."""
    batch, channels, height, width = x.shape
    grouped = b.reshape(x, batch, groups, channels // groups, height, width)
    return b.reshape(b.transpose(grouped, 0, 2, 1, 3, 4), *x.shape)
