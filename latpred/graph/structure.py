"""Tensors, layers and graphs. Operators carry ONNX's names and meanings.

Shapes are as they lie in memory. LiteRT's dialect differs from ONNX's in three ways: images are
NHWC, a layer may end in a fused `activation`, and a MatMul may have a bias. Weights keep ONNX's
shapes.

Tensors and layers are not frozen, only because that makes them several times slower to create.
Change one with `dataclasses.replace`, which works out its derived fields anew.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from math import prod
from typing import Any

from numpy.typing import NDArray

from latpred.graph.decoding import DecoderStep

Shape = tuple[int, ...]
Array = NDArray[Any]

STRING = "object"  # NumPy's name for the type that holds ONNX's strings
_TYPES_BY_BITS = {
    2: ("int2", "uint2"),
    4: ("int4", "uint4", "float4_e2m1fn"),
    6: ("float6_e2m3fn", "float6_e3m2fn"),
    16: ("float16", "bfloat16", "int16", "uint16"),
    32: ("float32", "int32", "uint32"),
    64: ("float64", "int64", "uint64", "complex64"),
    128: ("complex128",),
    256: (STRING,),  # a C++ string, which holds a short text in place
}
_BITS = {dtype: bits for bits, dtypes in _TYPES_BY_BITS.items() for dtype in dtypes}


class MalformedLayerError(ValueError):
    """Says what is wrong with a layer, in words that are meant for the user."""


class Dialect(Enum):
    """Whose conventions a graph's layers follow. It is neither a file format nor a layout."""

    ONNX = "onnx"
    LITERT = "litert"


_LITERT = Dialect.LITERT  # looking a member up is slow, and every layer does


@dataclass(frozen=True, slots=True)
class Container:
    """What makes a value a sequence, a map or an optional, and no tensor."""

    nesting: tuple[str, ...]  # "optional", "sequence" and "map", from the outside in
    items: tuple["Tensor", ...] = ()  # of a sequence or an optional
    key_dtype: str = ""  # of a map


@dataclass(slots=True, eq=False, init=False)
class Tensor:
    name: str
    shape: Shape
    dtype: str
    constant: bool
    # Kept only for small constants, which may determine shapes. Weights have none.
    value: Array | None
    # If it has one, the shape only counts the elements inside, and the type is theirs.
    container: Container | None
    elements: int = field(init=False, repr=False)
    size_bytes: int = field(init=False, repr=False)

    def __init__(
        self,
        name: str,
        shape: Shape,
        dtype: str = "float32",
        constant: bool = False,
        value: Array | None = None,
        container: Container | None = None,
    ) -> None:
        self.name, self.shape, self.dtype = name, shape, dtype
        self.constant, self.value, self.container = constant, value, container
        self.elements = elements = prod(shape)
        self.size_bytes = (elements * _BITS.get(dtype, 8) + 7) >> 3

    def renamed(self, name: str) -> "Tensor":
        """A copy, which is quicker to make than a new one."""
        copy = object.__new__(Tensor)
        copy.name, copy.shape, copy.dtype = name, self.shape, self.dtype
        copy.constant, copy.value, copy.container = self.constant, self.value, self.container
        copy.elements, copy.size_bytes = self.elements, self.size_bytes
        return copy

    @property
    def channels(self) -> int:
        return self.shape[1] if len(self.shape) > 1 else self.elements


@dataclass(slots=True, eq=False)
class Layer:
    """One use of an operator. An optional input that was left out is None."""

    name: str
    op: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    origins: tuple[str, ...] | None = None  # set by lowering, which merges and inserts layers
    dialect: Dialect = Dialect.ONNX
    scope: str = ""  # its module, if the file notes it apart from the name. See `module_of`
    # Whether its images are NHWC: all of LiteRT's, and some of ONNX Runtime's QLinear pooling.
    channels_last: bool = field(init=False, repr=False)
    # The inputs that change from one inference to the next, and those that do not.
    activations: tuple[Tensor, ...] = field(init=False, repr=False)
    weights: tuple[Tensor, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        activations: list[Tensor] = []
        weights: list[Tensor] = []
        for tensor in self.inputs:
            if tensor is not None:
                (weights if tensor.constant else activations).append(tensor)
        self.activations, self.weights = tuple(activations), tuple(weights)
        self.channels_last = self.dialect is _LITERT or self.attrs.get("channels_last") == 1

    @property
    def stands_for(self) -> tuple[str, ...]:
        """Its names in the user's model."""
        return (self.name,) if self.origins is None else self.origins

    def channel_axis(self, tensor: Tensor) -> int:
        """The axis that holds the channels."""
        return 3 if self.channels_last and len(tensor.shape) == 4 else 1

    def image_shape(self, tensor: Tensor) -> Shape:
        """The shape of one of its activations, with the channels second."""
        shape = tensor.shape
        if not self.channels_last or len(shape) != 4:
            return shape
        return (shape[0], shape[3], *shape[1:3])

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def optional(self, index: int) -> Tensor | None:
        """An input, or None if it was left out."""
        return self.inputs[index] if index < len(self.inputs) else None

    def input(self, index: int = 0) -> Tensor:
        """An input. Raises `MalformedLayerError` if it was left out."""
        tensor = self.inputs[index] if index < len(self.inputs) else None
        if tensor is None:
            raise MalformedLayerError(f"input {index} is missing")
        return tensor


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A network with known shapes. Make one with `GraphBuilder`."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: tuple[Layer, ...]  # in running order
    folded: tuple[Layer, ...] = ()  # computed once, when the model loads
    assumptions: tuple[str, ...] = ()  # about the inputs
    warnings: tuple[str, ...] = ()  # about shapes and control flow that had to be guessed
    dialect: Dialect = Dialect.ONNX
    dimension_names: tuple[str, ...] = ()  # of the inputs' free dimensions, in the file
    blocks: tuple[tuple[str, ...], ...] = ()  # the layers of each branch or loop, which stays whole
    # Work that cannot be counted, each as a phrase such as "data decides the size of 'nonzero'".
    uncounted: tuple[str, ...] = ()
    cautions: tuple[str, ...] = ()  # about what makes it far slower than its layers suggest
    step: DecoderStep | None = None  # of a language model

    @cached_property
    def producers(self) -> dict[Tensor, Layer]:
        return {tensor: layer for layer in self.layers for tensor in layer.outputs}

    @cached_property
    def consumers(self) -> dict[Tensor, list[Layer]]:
        """The layers that read each activation, once for each input that it fills."""
        readers: dict[Tensor, list[Layer]] = {t: [] for t in (*self.inputs, *self.producers)}
        for layer in self.layers:
            for tensor in layer.activations:
                readers[tensor].append(layer)
        return readers

    @cached_property
    def dequantisers(self) -> dict[Tensor, Layer]:
        """For each float weight that is stored as integers, the layer that converts it."""
        return {layer.output: layer for layer in self.folded if layer.op == "DequantizeLinear"}

    @cached_property
    def weight_bytes(self) -> int:
        return sum(t.size_bytes for t in {t for layer in self.layers for t in layer.weights})

    @cached_property
    def largest_activation_bytes(self) -> int:
        return max((tensor.size_bytes for tensor in self.consumers), default=0)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.layers)} layers>"
