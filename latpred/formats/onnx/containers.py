"""Follows the tensors that go into and come out of ONNX's sequences, optionals and maps."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import onnx

from latpred.formats.onnx.inference import dtype_name, unwrapped
from latpred.graph import parameters as read
from latpred.graph import shapes
from latpred.graph.assembler import MAX_LAYERS
from latpred.graph.operators.classical import class_count
from latpred.graph.structure import STRING, Container, Layer, MalformedLayerError, Tensor


class _OpenSizeError(Exception):
    """Data decides the result, and this one is the smallest."""

    def __init__(self, least: Tensor) -> None:
        self.least = least


def result_of(layer: Layer, inputs_guessed: bool = False) -> tuple[Tensor, bool]:
    """What one of the `OPERATIONS` gives, and whether data decides its size."""
    try:
        return OPERATIONS[layer.op](layer), False
    except _OpenSizeError as error:
        return error.least, True
    except MalformedLayerError:
        if not inputs_guessed:
            raise
    given = layer.input()
    if layer.op in ("SequenceInsert", "SequenceErase"):
        return given, True
    return min(_held(given), key=lambda t: t.elements, default=Tensor("", (1,), given.dtype)), True


def wrapped(tensor: Tensor, container: Container) -> Tensor:
    """The container with this one tensor in it."""
    for depth in reversed(range(len(container.nesting))):
        tensor = _holding(
            [tensor], tensor.dtype, replace(container, nesting=container.nesting[depth:])
        )
    return tensor


def _holding(items: Sequence[Tensor], dtype: str, kind: Container) -> Tensor:
    elements = sum(item.elements for item in items)
    return Tensor("", (elements,), dtype, container=replace(kind, items=tuple(items)))


def _sequence(items: Sequence[Tensor], dtype: str) -> Tensor:
    return _holding(items, items[0].dtype if items else dtype, Container(("sequence",)))


def _held(tensor: Tensor) -> tuple[Tensor, ...]:
    return tensor.container.items if tensor.container else ()


def _items(layer: Layer) -> list[Tensor]:
    if layer.input().container is None:
        raise MalformedLayerError("its first input is not a sequence")
    return list(_held(layer.input()))


def _position(layer: Layer, index: int, count: int, places: int) -> int | None:
    """The last place unless one is given, and None if data decides."""
    try:
        position = int(read.number(layer, "position", index, places - 1))
    except read.UnknownShapeError:
        return None
    if not (places and -count <= position < places):
        raise MalformedLayerError(f"a sequence of {count} has no position {position}")
    return position + count * (position < 0)


def _checked(made: Tensor, position: int | None, items: Sequence[Tensor]) -> Tensor:
    """Among tensors of one shape, the position makes no difference."""
    if position is None and len({item.shape for item in items}) > 1:
        raise _OpenSizeError(made)
    return made


def _at(layer: Layer) -> Tensor:
    if not (items := _items(layer)):
        raise MalformedLayerError("its sequence is empty")
    position = _position(layer, 1, len(items), len(items))
    chosen = min(items, key=lambda t: t.elements) if position is None else items[position]
    return _checked(chosen, position, items)


def _insert(layer: Layer) -> Tensor:
    items = _items(layer)
    position = _position(layer, 2, len(items), len(items) + 1)
    items.insert(len(items) if position is None else position, layer.input(1))
    return _checked(_sequence(items, ""), position, items)


def _erase(layer: Layer) -> Tensor:
    items = _items(layer)
    position = _position(layer, 1, len(items), len(items))
    kept = items[:-1] if position is None else items[:position] + items[position + 1 :]
    return _checked(_sequence(kept, layer.input().dtype), position, items)


def _split(layer: Layer) -> Tensor:
    given, parts = layer.input(), layer.optional(1)
    axis = read.axis_in(layer.attrs.get("axis", 0), len(given.shape))
    total, keeps_axis = given.shape[axis], bool(parts or layer.attrs.get("keepdims", 1))

    def cut(sizes: Sequence[int]) -> Tensor:
        before, after = given.shape[:axis], given.shape[axis + 1 :]
        items = {n: Tensor("", before + (n,) * keeps_axis + after, given.dtype) for n in set(sizes)}
        return _sequence([items[size] for size in sizes], given.dtype)

    def equal(size: int) -> list[int]:
        if total // size > MAX_LAYERS:
            raise MalformedLayerError(f"it makes more than {MAX_LAYERS} parts")
        return [size] * (total // size) + [total % size] * (total % size > 0)

    if parts is not None and parts.value is None:
        raise _OpenSizeError(cut(equal(max(-(-total // max(parts.elements, 1)), 1))))
    if parts is None or not parts.shape:
        return cut(equal(read.positive(layer, "split", 1, 1)))
    sizes = read.integers(layer, "split", 1)
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise MalformedLayerError(f"parts of {sizes} do not add up to {total}")
    return cut(sizes)


def _concat(layer: Layer) -> Tensor:
    items, axis = _items(layer), read.required(layer, "axis")
    if not items:
        raise MalformedLayerError("its sequence is empty")
    if not layer.attrs.get("new_axis"):
        return Tensor("", shapes.concat(replace(layer, inputs=tuple(items)))[0], items[0].dtype)
    shape = items[0].shape
    axis = read.axis_in(axis, len(shape) + 1)
    return Tensor("", (*shape[:axis], len(items), *shape[axis:]), items[0].dtype)


def _optional(layer: Layer) -> Tensor:
    if given := layer.optional(0):
        items, inner, dtype = [given], given.container, given.dtype
    else:
        inner, held = unwrapped(
            onnx.TypeProto.FromString(bytes.fromhex(read.required(layer, "type")))
        )
        items, dtype = [], dtype_name(held.tensor_type.elem_type)
    inner = inner or Container(())
    return _holding(items, dtype, replace(inner, nesting=("optional", *inner.nesting)))


def _element(layer: Layer) -> Tensor:
    given = layer.input()
    if given.container is None or given.container.nesting[0] != "optional":
        return given
    if not given.container.items:
        raise MalformedLayerError("its optional is empty")
    return given.container.items[0]


def _zip_map(layer: Layer) -> Tensor:
    """A map from labels to scores for each example."""
    scores = layer.input()
    if read.dims(layer, 0, 1, 2)[-1] != class_count(layer):
        raise MalformedLayerError(f"it has {class_count(layer)} labels")
    key_dtype = STRING if layer.attrs.get("classlabels_strings") else "int64"
    one = Tensor("", scores.shape[-1:], container=Container(("map",), (), key_dtype))
    rows = scores.shape[0] if len(scores.shape) == 2 else 1
    maps = Container(("sequence", "map"), (one,) * min(rows, MAX_LAYERS), key_dtype)
    return Tensor("", (scores.elements,), container=maps)


OPERATIONS: dict[str, Callable[[Layer], Tensor]] = {
    "SequenceEmpty": lambda x: _sequence([], dtype_name(x.attrs.get("dtype", 1))),
    "SequenceConstruct": lambda x: _sequence([t for t in x.inputs if t], "float32"),
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SequenceAt": _at,
    "SplitToSequence": _split,
    "ConcatFromSequence": _concat,
    "Optional": _optional,
    "OptionalGetElement": _element,
    "Identity": lambda x: x.input(),
    "ai.onnx.ml:ZipMap": _zip_map,
}
