"""The reference networks, whose times show a device's speed and slowdown.

Stored profiles hold their times by name, so a network never changes: add one under a new name.
"""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import Protocol

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Graph, Tensor
from latpred.loading.models import Model
from latpred.profiles.target import Target

_PREFIX = "reference"
# By how much the sides and widths are divided, and the limits from which a device gets that size.
_DIVISORS = {1: (700_000_000, 50_000_000), 2: (90_000_000, 10_000_000), 4: (0, 0)}


class SizeLimits(Protocol):
    @property
    def multiply_adds(self) -> int: ...

    @property
    def weight_bytes(self) -> int: ...


def _convolutions(b: GraphBuilder, divisor: int) -> Tensor:
    x = b.input((1, 48 // divisor, 40 // divisor, 40 // divisor))
    for _ in range(5):
        x = b.conv(x, 48 // divisor, 3, activation="relu")
    return x


def _bottlenecks(b: GraphBuilder, divisor: int) -> Tensor:
    """As in the late stages of a large classifier, whose weights outgrow a core's caches."""
    x = b.input((1, 768 // divisor, 12 // divisor, 12 // divisor))
    for _ in range(4):
        y = b.conv(x, 256 // divisor, activation="relu")
        y = b.conv(y, 256 // divisor, 3, activation="relu")
        x = b.activation(b.add(b.conv(y, x.channels), x), "relu")
    return x


def _inverted(b: GraphBuilder, x: Tensor, channels: int, expansion: int, blocks: int) -> Tensor:
    x = b.conv(x, channels, 3, 2, activation="relu")
    for _ in range(blocks):
        y = b.depthwise(b.conv(x, expansion * channels, activation="relu"), activation="relu")
        x = b.add(b.conv(y, channels), x)
    return x


def _depthwise(b: GraphBuilder, divisor: int) -> Tensor:
    x = b.input((1, 3, 96 // divisor, 96 // divisor))
    for channels in (16, 32, 64):
        x = _inverted(b, x, channels, 5, 3)
    return x


def _small_kernels(b: GraphBuilder, divisor: int) -> Tensor:
    x = b.input((1, 3, 24, 24))
    for channels in (16, 24):
        x = _inverted(b, x, channels, 2, 16 // divisor)
    return x


def _large_images(b: GraphBuilder, divisor: int) -> Tensor:
    x = b.conv(b.input((1, 3, 256 // divisor, 256 // divisor)), 48, 3, 2)
    for _ in range(2):
        x = b.add(x, b.depthwise(b.activation(x, "swish")))
    return b.max_pool(x)


def _attention(b: GraphBuilder, divisor: int) -> Tensor:
    tokens, features = 160 // divisor, 256 // divisor

    def linear(x: Tensor, outputs: int) -> Tensor:
        return b.layer("MatMul", x, b.weight(x.shape[-1], outputs))

    def heads(x: Tensor, *order: int) -> Tensor:
        return b.transpose(b.reshape(linear(x, features), 1, tokens, 4, -1), *order)

    x = b.input((1, tokens, features))
    for _ in range(2):
        y = b.layer("LayerNormalization", x, b.weight(features), b.weight(features))
        scores = b.layer("MatMul", heads(y, 0, 2, 1, 3), heads(y, 0, 2, 3, 1))
        y = b.layer("MatMul", b.layer("Softmax", scores, axis=-1), heads(y, 0, 2, 1, 3))
        x = b.add(x, linear(b.reshape(b.transpose(y, 0, 2, 1, 3), *x.shape), features))
        x = b.add(x, linear(b.activation(linear(x, 4 * features), "gelu"), features))
    return x


def _large_weights(b: GraphBuilder, divisor: int) -> Tensor:
    x = b.input((1, 1536 // divisor))
    for _ in range(4):
        x = b.dense(x, 1536 // divisor, activation="relu")
    return x


_NETWORKS: dict[str, Callable[[GraphBuilder, int], Tensor]] = {
    "convolutions": _convolutions,
    "depthwise": _depthwise,
    "attention": _attention,
    "small kernels": _small_kernels,
    "bottlenecks": _bottlenecks,
    "large images": _large_images,
    "large weights": _large_weights,
}
_BY_NAME = {
    f"{_PREFIX} {kind} 1/{divisor}": (build, divisor)
    for divisor in _DIVISORS
    for kind, build in _NETWORKS.items()
}


def reference_names(limits: SizeLimits, timed_before: Iterable[str] = ()) -> list[str]:
    """Those of the size that was timed before, or else of the size that suits these limits."""
    earlier = (_BY_NAME[name][1] for name in timed_before if name in _BY_NAME)
    suited = (
        divisor
        for divisor, (macs, weight_bytes) in _DIVISORS.items()
        if limits.multiply_adds >= macs and limits.weight_bytes >= weight_bytes
    )
    return names_at_size(next(chain(earlier, suited)))


def names_at_size(divisor: int = 2) -> list[str]:
    """By default the middle size, which any device can run."""
    return [name for name, (_, own) in _BY_NAME.items() if own == divisor]


def reference_graph(name: str) -> Graph:
    build, divisor = _BY_NAME[name]
    b = GraphBuilder(name)
    return b.build(build(b, divisor))


def reference_models(names: Iterable[str], target: Target) -> list[Model]:
    """A name from a later release is left out."""
    graphs = (reference_graph(name) for name in names if name in _BY_NAME)
    return [Model(graph.name, graph).in_format(target.format) for graph in graphs]
