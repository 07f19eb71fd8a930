"""The layers that each of a builder's usual calls stands for, whatever the size of its input."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from latpred.errors import ModelError, suggest
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS, MAX_ELEMENTS, MAX_RANK
from latpred.graph.attributes import SharedAttributes
from latpred.graph.operators import MOVERS, OPERATORS
from latpred.graph.structure import Layer, Shape, Tensor

Pair = int | tuple[int, int]
# From a layer's attributes, its input, and the number of its output channels.
WeightShape = Callable[[Mapping[str, Any], Tensor, int], Shape]


@dataclass(frozen=True, slots=True)
class LayerTemplate:
    """Its inputs are what it `reads`, then new weights, then new literals."""

    op: str
    attrs: Mapping[str, Any]
    weights: tuple[WeightShape, ...]
    literals: tuple[Tensor, ...]
    reads: tuple[int, ...]  # counted back from the latest result. Empty for the call's inputs
    text: str  # all of the above


@dataclass(slots=True, eq=False)
class Form:
    """Layers whose outputs all have one shape, such as a convolution and its activation."""

    layers: tuple[LayerTemplate, ...]
    keeps_shape: bool = False  # of inputs that all have the same
    # Of a convolution: for each axis, its padding less its window's span, and its stride. Then the
    # window's area.
    slide: tuple[int, int, int, int, int] | None = None
    stems: tuple[str, ...] = field(init=False)  # of its layers' names
    ends_in_mover: bool = field(init=False)
    text: str = field(init=False)  # all of it, as a key that is quick to hash

    def __post_init__(self) -> None:
        self.stems = tuple([x.op.lower() for x in self.layers])
        self.ends_in_mover = self.layers[-1].op in MOVERS
        self.text = " ".join([x.text for x in self.layers])


def _layer(
    op: str,
    *weights: WeightShape,
    literals: Sequence[float | tuple[int, ...]] = (),
    reads: tuple[int, ...] = (),
    **attrs: Any,
) -> LayerTemplate:
    values = [np.array(x, "int64" if isinstance(x, tuple) else "float32") for x in literals]
    constants = [Tensor("", x.shape, x.dtype.name, True, x) for x in values]
    shared = SharedAttributes(attrs.items())
    text = f"{op}{shared}{len(weights)}{literals}{reads}"
    return LayerTemplate(op, shared, weights, tuple(constants), reads, text)


def _filters(attrs: Mapping[str, Any], x: Tensor, channels: int) -> Shape:
    return channels, x.channels // attrs["group"], *attrs["kernel_shape"]


def _matrix(attrs: Mapping[str, Any], x: Tensor, channels: int) -> Shape:
    return channels, x.shape[1]


def _bias(attrs: Mapping[str, Any], x: Tensor, channels: int) -> Shape:
    return (channels,)


def _statistic(attrs: Mapping[str, Any], x: Tensor, channels: int) -> Shape:
    return (x.channels,)


def _slopes(attrs: Mapping[str, Any], x: Tensor, channels: int) -> Shape:
    return x.channels, *[1] * (len(x.shape) - 2)


def _after(op: str, *weights: WeightShape, **settings: Any) -> LayerTemplate:
    return _layer(op, *weights, reads=(-1,), **settings)


_ACTIVATIONS = {
    name: Form(layers, keeps_shape=True)
    for name, layers in {
        "relu": (_after("Relu"),),
        "leaky_relu": (_after("LeakyRelu", alpha=0.1),),
        "elu": (_after("Elu"),),
        "sigmoid": (_after("Sigmoid"),),
        "tanh": (_after("Tanh"),),
        "hard_sigmoid": (_after("HardSigmoid", alpha=1 / 6),),
        "hard_swish": (_after("HardSwish"),),
        "relu6": (_after("Clip", literals=[0.0, 6.0]),),
        "prelu": (_after("PRelu", _slopes),),
        "swish": (_after("Sigmoid"), _layer("Mul", reads=(-2, -1))),
        "gelu": (
            _after("Div", literals=[2**0.5]),
            _after("Erf"),
            _after("Add", literals=[1.0]),
            _layer("Mul", reads=(-4, -1)),
            _after("Mul", literals=[0.5]),
        ),
    }.items()
}
ADD, MULTIPLY = (Form((_layer(op),), keeps_shape=True) for op in ("Add", "Mul"))
BATCH_NORM = Form((_layer("BatchNormalization", *[_statistic] * 4),), keeps_shape=True)
CONCAT = Form((_layer("Concat", axis=1),))
FLATTEN = Form((_layer("Flatten"),))
GLOBAL_AVERAGE_POOL = Form((_layer("GlobalAveragePool"),))


def activation(name: str) -> Form:
    if name not in _ACTIVATIONS:
        raise ModelError(f"Unknown activation '{name}'. {suggest(name, _ACTIVATIONS)}")
    return _ACTIVATIONS[name]


def _activated(layer: LayerTemplate, name: str | None) -> tuple[LayerTemplate, ...]:
    return (layer,) if name is None else (layer, *activation(name).layers)


def hashable(value: Any) -> Any:
    """A size as the caches of forms take it, where the user may have given a list or an array."""
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return tuple(value) if isinstance(value, list) else value


def _pair(value: Pair) -> list[int]:
    return [int(n) for n in value] if isinstance(value, Sequence) else [int(value)] * 2


@lru_cache(maxsize=4096)
def convolution(
    kernel: Pair,
    stride: Pair,
    groups: int,
    dilation: int,
    padding: Pair | None,
    bias: bool,
    activation: str | None,
) -> Form:
    """It has a `slide` only if its window is a valid one, of two axes."""
    size, strides, steps = _pair(kernel), _pair(stride), _pair(dilation)
    pads = [(k - 1) // 2 * int(dilation) for k in size] if padding is None else _pair(padding)
    window: dict[str, Any] = {"kernel_shape": size, "strides": strides, "pads": pads * 2}
    weights = (_filters, _bias) if bias else (_filters,)
    layer = _layer("Conv", *weights, group=int(groups), dilations=steps, **window)
    if {len(size), len(strides), len(steps), len(pads)} != {2} or min(size + strides + steps) < 1:
        return Form(_activated(layer, activation))
    rows, columns = (2 * pads[i] - (size[i] - 1) * steps[i] - 1 for i in (0, 1))
    slide = rows, strides[0], columns, strides[1], prod(size)
    return Form(_activated(layer, activation), slide=slide)


@lru_cache(maxsize=64)
def dense(activation: str | None) -> Form:
    return Form(_activated(_layer("Gemm", _matrix, _bias, transB=1), activation))


@lru_cache(maxsize=256)
def pool(op: str, kernel: Pair, stride: Pair, padding: Pair) -> Form:
    pads = _pair(padding) * 2
    return Form((_layer(op, kernel_shape=_pair(kernel), strides=_pair(stride), pads=pads),))


@lru_cache(maxsize=1024)
def reshape(*shape: int) -> Form:
    return Form((_layer("Reshape", literals=[shape]),))


@lru_cache(maxsize=256)
def transpose(*order: int) -> Form:
    return Form((_layer("Transpose", perm=list(order)),))


# The shapes of forms' outputs. Each is None where the assembler should judge the call.


def convolved(form: Form, given: Shape, channels: int) -> Shape | None:
    """Worked out directly, because a search's convolutions seldom have the same sizes."""
    if form.slide is None or len(given) != 4:
        return None
    row_room, row_stride, column_room, column_stride, area = form.slide
    batch, depth, height, width = given
    rows = (height + row_room) // row_stride + 1
    columns = (width + column_room) // column_stride + 1
    fits = 0 < channels * (batch * rows * columns + depth * area) <= MAX_ELEMENTS
    return (batch, channels, rows, columns) if fits and rows > 0 and columns > 0 else None


def multiplied(given: Shape, features: int) -> Shape | None:
    return (given[0], features) if 0 < features * max(given) <= MAX_ELEMENTS else None


@lru_cache(maxsize=4096)
def inferred(form: Form, *given: Shape) -> Shape | None:
    """For a form of one layer without weights, by the table of operators."""
    (layer,), inputs = form.layers, tuple([Tensor("", shape) for shape in given])
    draft = Layer("", layer.op, inputs + layer.literals, (Tensor("", ()),), layer.attrs)
    try:
        shape = OPERATORS[layer.op].shapes(draft)[0]
    except MALFORMED_MODEL_ERRORS:
        return None
    is_usual = 1 < len(shape) <= MAX_RANK and min(shape) > 0 and prod(shape) <= MAX_ELEMENTS
    return shape if is_usual else None
