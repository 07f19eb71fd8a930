"""Puts a graph together layer by layer, inferring shapes and folding constants on the way."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from latpred.errors import ModelError
from latpred.graph.memo import Memo
from latpred.graph.operators import OPERATORS, kind_of, macs_of, operator_of
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import (
    STRING,
    Dialect,
    Graph,
    Layer,
    MalformedLayerError,
    Shape,
    Tensor,
)
from latpred.graph.traits import Category

MAX_LAYERS = 200_000
MAX_ELEMENTS = 2**40
MAX_RANK = 32
# Shapes are computed from a handful of numbers, so larger constants keep no value.
MAX_VALUE_ELEMENTS = 1024

# What operator code raises when a file gives it inputs or attributes that make no sense.
MALFORMED_MODEL_ERRORS = (
    ValueError,
    IndexError,
    KeyError,
    TypeError,
    AttributeError,
    ArithmeticError,
)
_UNSUITABLE = "they do not suit its attributes, or one of them holds an impossible value"
_MOST_SETTINGS, _LONGEST_ATTRIBUTES = 2 * MAX_RANK, 500
_LITERT = Dialect.LITERT
# Networks repeat their layers, and so do the candidates of a search. The output of each kind.
_INFERRED: Memo[Hashable, Tensor] = Memo(8192)

Typed = tuple[Shape, str]
# An output that has more than a shape and a type, such as a container, is given as a tensor.
ShapeSource = Callable[[Layer], Sequence[Typed | Tensor]]


@dataclass(frozen=True)
class Doubt:
    """What a reader had to assume about a layer. Those of one kind become one warning."""

    kind: str
    layer: str
    warning: str
    uncounted: str = ""  # see `Graph.uncounted`


def too_many_layers() -> ModelError:
    return ModelError(f"The model is past the limit of {MAX_LAYERS} layers. Split it first.")


def check_shape(shape: Shape, owner: str) -> None:
    """Raise `ModelError` if the shape is impossible or past the limits."""
    if len(shape) > MAX_RANK or (shape and min(shape) < 0):
        raise ModelError(f"{owner} has the impossible shape {list(shape)[:MAX_RANK]}. Correct it.")
    if (prod(shape) or prod(filter(None, shape))) > MAX_ELEMENTS:
        raise ModelError(
            f"{owner} has the shape {list(shape)}, past the limit of 2^40 elements. "
            "Use a smaller input."
        )


class Assembler:
    def __init__(self, dialect: Dialect = Dialect.ONNX) -> None:
        """Start an empty graph."""
        self._dialect = dialect
        self.inputs: list[Tensor] = []
        self.layers: list[Layer] = []
        self.folded: list[Layer] = []
        self.assumptions: list[str] = []
        self.warnings: list[str] = []
        self.uncounted: list[str] = []
        self.doubts: list[Doubt] = []
        self._blocks: list[range] = []

    def add_input(self, name: str, shape: Shape, dtype: str, value: float | None = None) -> Tensor:
        """An input whose `value` is given counts as a constant."""
        check_shape(shape, f"Input '{name}'")
        if value is not None and prod(shape) > MAX_VALUE_ELEMENTS:
            raise ModelError(f"--value is for small inputs, and '{name}' is {list(shape)}.")
        given = None if value is None else np.full(shape, value, dtype)
        self.inputs.append(Tensor(name, shape, dtype, given is not None, given))
        return self.inputs[-1]

    def add_constant(self, name: str, tensor: Tensor, op: str = "Constant") -> tuple[Tensor, ...]:
        """Add a layer that only stands for a constant."""
        self.folded.append(Layer(name, op, (), (tensor,)))
        return (tensor,)

    def add_layer(
        self,
        name: str,
        op: str,
        inputs: Sequence[Tensor | None],
        output_names: Sequence[str | None],
        attrs: Mapping[str, Any],
        other_shapes: ShapeSource | None = None,
        inputs_guessed: bool = False,
        scope: str = "",
    ) -> tuple[Tensor, ...]:
        """Add a layer. `other_shapes` answers where the table of operators cannot.

        That includes a contradiction, if the inputs' shapes rest on a guess. An optional output
        that was left out has the name None.
        """
        if len(self.layers) + len(self.folded) >= MAX_LAYERS:
            raise too_many_layers()
        is_usual = len(output_names) == 1 and output_names[0] and not inputs_guessed
        key = _likeness(op, inputs, attrs, self._dialect) if is_usual else None
        if like := _INFERRED.get(key):
            result = (like.renamed(output_names[0] or ""),)
            layer = Layer(name, op, tuple(inputs), result, attrs, None, self._dialect, scope)
            (self.folded if like.constant else self.layers).append(layer)
            return result
        # Operators read the layer to find its outputs, so at first these have only names.
        named = tuple([Tensor(output or "", ()) for output in output_names])
        layer = Layer(name, op, tuple(inputs), named, attrs, None, self._dialect, scope)
        try:
            op, typed, by_table = _infer(layer, other_shapes, inputs_guessed)
            if len(typed) < len(named):
                raise MalformedLayerError(f"it has {len(named)} outputs, and can give {len(typed)}")
            constant = _is_constant(layer)
            outputs = [
                replace(
                    made, name=output, constant=constant, value=made.value if constant else None
                )
                if isinstance(made, Tensor)
                else Tensor(output, tuple(map(int, made[0])), made[1], constant)
                for output, made in zip(output_names, typed, strict=False)
                if output is not None
            ]
            for tensor in outputs:
                check_shape(tensor.shape, f"The output of layer '{name}' ({op})")
            layer.op, layer.outputs = op, tuple(outputs)
            if constant:
                layer = _with_values(layer)
            else:
                _try_counting(layer, inputs_guessed)
        except MALFORMED_MODEL_ERRORS as error:
            given = ", ".join(str(list(t.shape)) for t in inputs[:8] if t is not None)
            fault = error if isinstance(error, MalformedLayerError) else _UNSUITABLE
            raise ModelError(
                f"Layer '{name}' ({op}) cannot take inputs of {given or 'no shape'}: {fault}. "
                "Check the model and the size of its input."
            ) from error
        (self.folded if constant else self.layers).append(layer)
        # The key leaves out the values of weights, which may decide a folded value or its shape.
        if key and by_table and not (constant and any(map(_is_weight, inputs))):
            _INFERRED.keep(key, layer.output)
        return layer.outputs

    def add_block(self, first: int) -> None:
        """The layers from this one on are one operator in the file. Blocks inside it go."""
        while self._blocks and self._blocks[-1].start >= first:
            self._blocks.pop()
        self._blocks.append(range(first, len(self.layers)))

    @contextmanager
    def aside(self) -> Iterator["Assembler"]:
        """What is added meanwhile ends up in a part, which may then be included."""
        part, starts = Assembler(), list(map(len, self._additions))
        yield part
        for own, taken, start in zip(self._additions, part._additions, starts, strict=True):
            taken[:], own[start:] = own[start:], []

    def include(self, part: "Assembler") -> None:
        """Add the layers that were set aside."""
        for own, taken in zip(self._additions, part._additions, strict=True):
            own += taken

    @property
    def _additions(self) -> tuple[list[Any], ...]:
        return self.layers, self.folded, self.warnings, self.uncounted, self.doubts

    def finish(self, name: str, outputs: Sequence[Tensor]) -> Graph:
        """The graph of all that was added."""
        doubts = list(_by_kind(self.doubts))
        uncounted = [*self.uncounted, *(doubt.uncounted for doubt in doubts if doubt.uncounted)]
        return Graph(
            name,
            tuple(self.inputs),
            tuple(outputs),
            tuple(self.layers),
            tuple(self.folded),
            tuple(self.assumptions),
            tuple(dict.fromkeys([*self.warnings, *(doubt.warning for doubt in doubts)])),
            dialect=self._dialect,
            blocks=tuple(tuple(self.layers[i].name for i in block) for block in self._blocks),
            uncounted=tuple(dict.fromkeys(uncounted)),
        )


def _by_kind(doubts: Sequence[Doubt]) -> Iterator[Doubt]:
    """The first doubt of each kind speaks for the others."""
    kinds: dict[str, dict[str, Doubt]] = {}
    for doubt in doubts:
        kinds.setdefault(doubt.kind, {}).setdefault(doubt.layer, doubt)
    for first, *others in (kind.values() for kind in kinds.values()):
        if others:
            more = "" if len(others) == 1 else f" and {len(others) - 1} more"
            warning = f"{first.warning} The same goes for '{others[0].layer}'{more}."
            uncounted = first.uncounted and f"{first.uncounted} and {len(others)} more"
            first = replace(first, warning=warning, uncounted=uncounted)
        yield first


def _likeness(
    op: str, inputs: Sequence[Tensor | None], attrs: Mapping[str, Any], dialect: Dialect
) -> Hashable:
    """All that a layer's output depends on, which no weight's values are. None if it is much."""
    text = repr(attrs) if attrs else ""
    if len(text) > _LONGEST_ATTRIBUTES or "array(" in text or len(inputs) > MAX_RANK:
        return None
    key: list[Hashable] = [op, text, dialect is _LITERT]
    for x in inputs:
        if x is None:
            key.append(None)
        elif x.container:
            return None
        elif x.value is None or (x.elements > _MOST_SETTINGS and x.dtype == "float32"):
            key += x.shape, x.dtype, x.constant, x.value is None
        elif x.elements > _MOST_SETTINGS or x.dtype == STRING:
            return None
        else:
            key += x.shape, x.dtype, x.constant, x.value.tobytes()
    return tuple(key)


def _is_weight(x: Tensor | None) -> bool:
    return x is not None and x.value is not None and x.elements > _MOST_SETTINGS


def _infer(
    draft: Layer, other_shapes: ShapeSource | None, inputs_guessed: bool
) -> tuple[str, Sequence[Typed | Tensor], bool]:
    """Also whether the table could answer.

    An operator that contradicts its guessed inputs gets a `?`, and so counts as unknown.
    """
    op, operator = draft.op, OPERATORS.get(draft.op)
    if operator is not None and not operator.is_opaque:
        try:
            return op, operator.outputs(draft), True
        except UnknownShapeError:
            pass
        except MALFORMED_MODEL_ERRORS:
            if not inputs_guessed:
                raise
            op += "?"
    if other_shapes is None:
        raise MalformedLayerError("its output shape is not known")
    return op, other_shapes(draft), False


def _try_counting(layer: Layer, inputs_guessed: bool) -> None:
    """Fail here, where the layer can be named. After a guess, it only counts as unknown."""
    try:
        kind_of(layer), macs_of(layer)
    except MALFORMED_MODEL_ERRORS:
        if not inputs_guessed:
            raise
        layer.op += "?"


def _is_constant(layer: Layer) -> bool:
    operator = operator_of(layer.op)
    if not operator.reads_values:
        return True
    return not layer.activations and operator.category is not Category.RANDOM


def _with_values(layer: Layer) -> Layer:
    operator = operator_of(layer.op)
    if operator.fold is None:
        return layer
    values = [tensor.value for tensor in layer.weights if tensor.value is not None]
    too_large = any(tensor.elements > MAX_VALUE_ELEMENTS for tensor in layer.outputs)
    if too_large or (operator.reads_values and len(values) < len(layer.weights)):
        return layer
    with np.errstate(all="ignore"):
        folded = operator.fold(layer, values)
        results = folded if isinstance(folded, list) else [folded]
        outputs = [
            replace(tensor, value=np.asarray(result).astype(tensor.dtype).reshape(tensor.shape))
            for tensor, result in zip(layer.outputs, results, strict=True)
        ]
    return replace(layer, outputs=tuple(outputs))
