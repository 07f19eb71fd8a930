"""The networks that peak memory is learned from.

Each fresh process is dear, so they pull apart what takes memory: kernels, weights and activations.
"""

from collections.abc import Callable
from math import sqrt
from random import Random

from latpred.graph.builder import GraphBuilder
from latpred.graph.structure import Graph, Tensor
from latpred.profiler.networks.generator import Limits

NAME_PREFIX = "memory"
_MOST_TENSOR_BYTES, _CLASSES = 6_000_000, 1000


def _channels(count: float) -> int:
    return max(round(count / 16), 1) * 16


def _classifier(
    b: GraphBuilder,
    block: Callable[[Tensor], Tensor],
    blocks: int,
    width: float,
    tensor_bytes: float,
) -> Tensor:
    """Four stages, each twice as wide as the one before and half as high. `width` is the last's."""
    side = max(round(sqrt(tensor_bytes / 4 / 32) / 16), 1) * 32
    x = b.conv(b.input((1, 3, side, side)), 32, 3, 2, activation="relu")
    for divisor in (8, 4, 2, 1):
        x = b.conv(b.max_pool(x), _channels(width / divisor), activation="relu")
        for _ in range(blocks):
            x = block(x)
    return b.dense(b.global_average_pool(x), _CLASSES)


def _residual(b: GraphBuilder, blocks: int, weight_bytes: float, tensor_bytes: float) -> Tensor:
    def block(x: Tensor) -> Tensor:
        y = b.conv(x, _channels(x.channels / 4), activation="relu")
        y = b.conv(y, y.channels, 3, activation="relu")
        return b.activation(b.add(b.conv(y, x.channels), x), "relu")

    return _classifier(b, block, blocks, sqrt(weight_bytes / (6 * blocks + 7)), tensor_bytes)


def _plain(b: GraphBuilder, blocks: int, weight_bytes: float, tensor_bytes: float) -> Tensor:
    def block(x: Tensor) -> Tensor:
        return b.add(b.conv(b.conv(x, x.channels, 3, activation="relu"), x.channels, 3), x)

    return _classifier(b, block, blocks, sqrt(weight_bytes / (96 * blocks + 3)), tensor_bytes)


def _inverted(b: GraphBuilder, blocks: int, weight_bytes: float, tensor_bytes: float) -> Tensor:
    def block(x: Tensor) -> Tensor:
        y = b.depthwise(b.conv(x, 4 * x.channels, activation="swish"), activation="swish")
        gate = b.conv(b.global_average_pool(y), _channels(x.channels / 4), activation="relu")
        y = b.layer("Mul", y, b.layer("Sigmoid", b.conv(gate, y.channels)))
        return b.add(b.conv(y, x.channels), x)

    return _classifier(b, block, blocks, sqrt(weight_bytes / (53 * blocks + 7)), tensor_bytes)


def _transformer(b: GraphBuilder, blocks: int, weight_bytes: float, tensor_bytes: float) -> Tensor:
    features = _channels(sqrt(weight_bytes / (48 * 3 * blocks)))
    side = max(round((tensor_bytes / 64) ** 0.25), 3)
    tokens = side * side

    def linear(x: Tensor, outputs: int) -> Tensor:
        return b.add(b.layer("MatMul", x, b.weight(x.shape[-1], outputs)), b.weight(outputs))

    def heads(x: Tensor, *order: int) -> Tensor:
        return b.transpose(b.reshape(linear(x, features), 1, tokens, 4, -1), *order)

    def normalised(x: Tensor) -> Tensor:
        return b.layer("LayerNormalization", x, b.weight(features), b.weight(features))

    x = b.conv(b.input((1, 3, 16 * side, 16 * side)), features, 16, 16)
    x = b.transpose(b.reshape(x, 1, features, tokens), 0, 2, 1)
    for _ in range(3 * blocks):
        y = normalised(x)
        scores = b.layer("MatMul", heads(y, 0, 2, 1, 3), heads(y, 0, 2, 3, 1))
        y = b.layer("MatMul", b.layer("Softmax", scores, axis=-1), heads(y, 0, 2, 1, 3))
        x = b.add(x, linear(b.reshape(b.transpose(y, 0, 2, 1, 3), *x.shape), features))
        x = b.add(x, linear(b.activation(linear(normalised(x), 4 * features), "gelu"), features))
    return b.dense(b.layer("ReduceMean", x, axes=[1], keepdims=0), _CLASSES)


def _dense_head(b: GraphBuilder, blocks: int, weight_bytes: float, tensor_bytes: float) -> Tensor:
    """Most of its weights are in one tensor."""
    x = _classifier(b, lambda x: b.conv(x, x.channels, 3, activation="relu"), 1, 128, tensor_bytes)
    width = _channels(sqrt(weight_bytes / 4))
    return b.dense(b.dense(x, width, activation="relu"), width)


_KINDS = (_residual, _transformer, _inverted, _dense_head, _plain, _transformer, _inverted)


def memory_network(seed: int, limits: Limits) -> Graph:
    """The same arguments give the same network."""
    draw, b = Random(f"{NAME_PREFIX}{seed}"), GraphBuilder(f"{NAME_PREFIX}{seed}")
    # Steps of irrational sizes spread even the first few networks evenly.
    weights, tensors = ((0.9 + seed * step) % 1 for step in (0.618034, 0.414214))
    weight_bytes = limits.weight_bytes * (0.1 + 1.4 * weights)
    speed = limits.multiply_adds / Limits.usual().multiply_adds
    largest = min(limits.activation_bytes / 8, _MOST_TENSOR_BYTES * sqrt(speed))
    tensor_bytes = largest * (0.2 + 0.8 * tensors) ** 2
    build = _KINDS[seed % len(_KINDS)]
    return b.build(build(b, draw.randint(1, 6), weight_bytes, tensor_bytes))
