"""What the tracing exporter writes for arithmetic on tensors, and for moving their data.

Each rule has the parameters of its PyTorch function. A call that does not fit them is exported.
"""

from collections.abc import Sequence
from functools import partial
from math import ceil, prod
from typing import Any

import torch

from latpred.formats.torch.tape import FLOAT, Rule, Tape, UnsureError, WrongTypeError, require
from latpred.graph.structure import Tensor

DTYPES = {torch.float32: FLOAT, torch.int64: "int64", torch.int32: "int32", torch.bool: "bool"}
_END = 2**63 - 1


def _listed(sizes: Sequence[Any]) -> list[int]:
    """PyTorch takes sizes one by one, or in one sequence."""
    found = list(sizes[0] if len(sizes) == 1 and not isinstance(sizes[0], int) else sizes)
    require(all(type(size) is int for size in found))
    return found


def _axis(x: Tensor, dim: int, more: int = 0) -> int:
    return range(len(x.shape) + more)[dim]


def _alike(tape: Tape, *operands: Any) -> list[Tensor]:
    """Operands in the type of the activations, if that needs no conversion of those."""
    (dtype,) = {x.dtype for x in operands if isinstance(x, Tensor) and not x.constant}
    found = []
    for x in operands:
        if not isinstance(x, Tensor):
            require(type(x) is int or (type(x) is float and dtype == FLOAT))
            x = tape.constant(x, dtype)
        elif x.dtype != dtype:
            require(dtype == FLOAT)
            x = tape.add("Cast", x, to=dtype)
        found.append(x)
    require(dtype != "bool")
    return found


def _binary(op: str, tape: Tape, x: Any, other: Any) -> Tensor:
    return tape.add(op, *_alike(tape, x, other))


def _unless_neutral(op: str, neutral: int, tape: Tape, x: Tensor, other: Any) -> Tensor:
    """Tracing drops a whole number that changes nothing, such as the start of Python's `sum`."""
    return x if type(other) is int and other == neutral else _binary(op, tape, x, other)


def _on_floats(op: str, tape: Tape, x: Any, other: Any) -> Tensor:
    result = _binary(op, tape, x, other)
    require(result.dtype == FLOAT)
    return result


def unary(op: str, tape: Tape, x: Tensor, inplace: bool = False, **attrs: Any) -> Tensor:
    """One layer on floats."""
    require(x.dtype == FLOAT)
    return tape.add(op, x, **attrs)


def _plain(op: str, tape: Tape, x: Tensor) -> Tensor:
    return unary(op, tape, x)


def _invert(tape: Tape, x: Tensor) -> Tensor:
    require(x.dtype == "bool")
    return tape.add("Not", x)


def clamp(tape: Tape, x: Tensor, min: float | None = None, max: float | None = None) -> Tensor:
    """Between two numbers, of which one may be missing."""
    require(x.dtype == FLOAT and not isinstance(min, Tensor) and not isinstance(max, Tensor))
    return tape.add("Clip", x, *(y if y is None else tape.constant(y, FLOAT) for y in (min, max)))


def _masked_fill(tape: Tape, x: Tensor, mask: Tensor, value: float) -> Tensor:
    if mask.dtype != "bool":
        raise WrongTypeError
    return tape.add("Where", tape.add("Cast", mask, to="bool"), tape.constant(value, x.dtype), x)


def _reduce(
    op: str, tape: Tape, x: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False
) -> Tensor:
    require(x.dtype == FLOAT)
    if dim is None:
        return tape.add(op, x, keepdims=int(keepdim))
    if op == "ReduceSum":
        return tape.add(op, x, tape.constant(_listed([dim])), keepdims=int(keepdim))
    return tape.add(op, x, axes=_listed([dim]), keepdims=int(keepdim))


def matmul(tape: Tape, x: Tensor, other: Tensor) -> Tensor:
    """Of floats."""
    require(x.dtype == other.dtype == FLOAT)
    require(x.shape[-1] == other.shape[-min(len(other.shape), 2)])
    return tape.add("MatMul", x, other)


def _baddbmm(tape: Tape, x: Tensor, batch1: Tensor, batch2: Tensor) -> Tensor:
    product = _binary("Mul", tape, matmul(tape, batch1, batch2), 1)
    return tape.add("Add", product, tape.add("Mul", x, tape.constant(1, FLOAT)))


def _einsum(tape: Tape, equation: str, *operands: Tensor) -> Tensor:
    require(all(x.dtype == FLOAT for x in operands))
    return tape.add("Einsum", *operands, equation=equation)


def _to(tape: Tape, x: Tensor, *args: Any, device: Any = None, dtype: Any = None) -> Tensor:
    wanted = x.dtype
    for given in (*args, dtype):
        if isinstance(given, Tensor | torch.dtype):
            wanted = given.dtype if isinstance(given, Tensor) else DTYPES[given]
    return tape.add("Cast", x, to=wanted)


def _type_as(tape: Tape, x: Tensor, other: Tensor) -> Tensor:
    return x if x.dtype == other.dtype else tape.add("Cast", x, to=other.dtype)


def reshape(tape: Tape, x: Tensor, *shape: Any) -> Tensor:
    """To sizes of which one may be -1."""
    require(0 not in (sizes := _listed(shape)))
    result = tape.add("Reshape", x, tape.constant(sizes), allowzero=0)
    require(result.elements == x.elements)
    return result


def _flatten(tape: Tape, x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    rank, start, end = len(x.shape), _axis(x, start_dim), _axis(x, end_dim) + 1
    require(rank > 1 and start < end)
    if (start_dim, end) in ((1, rank), (0, rank - 1)):
        return tape.add("Flatten", x, axis=start_dim or end)
    return reshape(tape, x, *x.shape[:start], prod(x.shape[start:end]), *x.shape[end:])


def _unflatten(tape: Tape, x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    axis = _axis(x, dim)
    return reshape(tape, x, *x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def _permute(tape: Tape, x: Tensor, *dims: Any) -> Tensor:
    source, earlier = tape.before_transpose(x)
    order = [earlier[axis] for axis in _listed(dims)]
    require(sorted(order) == (unmoved := list(range(len(x.shape)))))
    if order == list(earlier):
        return x
    return source if order == unmoved else tape.add("Transpose", source, perm=order)


def transpose(tape: Tape, x: Tensor, dim0: int, dim1: int) -> Tensor:
    """It merges with a transposition before it."""
    order = list(range(len(x.shape)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return _permute(tape, x, order)


def _squeeze(tape: Tape, x: Tensor, dim: int | None = None) -> Tensor:
    if dim is None:
        return tape.add("Squeeze", x)
    return tape.add("Squeeze", x, tape.constant([_axis(x, dim)])) if x.shape[dim] == 1 else x


def _unsqueeze(tape: Tape, x: Tensor, dim: int) -> Tensor:
    return tape.add("Unsqueeze", x, tape.constant([_axis(x, dim, 1)]))


def _expand(tape: Tape, x: Tensor, *sizes: Any) -> Tensor:
    return tape.add("Expand", x, tape.constant([1 if n == -1 else n for n in _listed(sizes)]))


def _cat(tape: Tape, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    require(len({x.dtype for x in tensors}) == 1 and all(x.elements for x in tensors))
    return tape.add("Concat", *tensors, axis=dim)


def _stack(tape: Tape, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _cat(tape, [_unsqueeze(tape, x, dim) for x in tensors], dim)


def _slice(tape: Tape, x: Tensor, axis: int, start: int, end: int, *step: int) -> Tensor:
    if (start, end, *step) in ((0, _END), (0, _END, 1)):
        return x
    return tape.add("Slice", x, *(tape.constant([n]) for n in _listed([start, end, axis, *step])))


def _select(tape: Tape, x: Tensor, dim: int, index: int) -> Tensor:
    require(-x.shape[dim] <= index < x.shape[dim])
    return tape.add("Gather", x, tape.constant(index), axis=dim)


def _index(tape: Tape, x: Tensor, index: Any) -> Tensor:
    items = list(index) if type(index) is tuple else [index]
    skipped = len(x.shape) - sum(item is not None and item is not ... for item in items)
    require(skipped >= 0 and items.count(...) <= 1)
    axis = 0
    for item in items:
        if item is ...:
            axis += skipped
        elif type(item) is int:
            x = tape.once(_select, x, axis, item)
        elif item is None:
            x, axis = tape.once(_unsqueeze, x, axis), axis + 1
        elif type(item) is slice:
            require(item.step is None or item.step > 0)
            end = _END if item.stop is None else item.stop
            x, axis = tape.once(_slice, x, axis, item.start or 0, end, item.step or 1), axis + 1
        else:
            raise UnsureError
    return x


def _split(tape: Tape, x: Tensor, sizes: int | Sequence[int], dim: int = 0) -> Sequence[Tensor]:
    length = x.shape[dim]
    if isinstance(sizes, int):
        sizes = [min(sizes, length - start) for start in range(0, length, sizes)]
    else:  # sizes that come from a shape are exported as slices
        require(not tape.gave_sizes)
    require(sum(_listed(sizes)) == length)
    return tape.add_several("Split", (x, tape.constant(sizes)), len(sizes), {"axis": dim})


def _chunk(tape: Tape, x: Tensor, chunks: int, dim: int = 0) -> Sequence[Tensor]:
    size = ceil(x.shape[dim] / chunks)
    require(size * (chunks - 1) < x.shape[dim])
    return tuple(_slice(tape, x, dim, n * size, (n + 1) * size) for n in range(chunks))


def _unbind(tape: Tape, x: Tensor, dim: int = 0) -> Sequence[Tensor]:
    return tuple(_squeeze(tape, part, dim) for part in _split(tape, x, 1, dim))


def _roll(tape: Tape, x: Tensor, shifts: Any, dims: Any) -> Tensor:
    for shift, axis in zip(_listed([shifts]), _listed([dims]), strict=True):
        parts = _slice(tape, x, axis, -shift, _END), _slice(tape, x, axis, 0, -shift)
        x = _cat(tape, parts, axis)
    return x


# By the names of the functions in `torch`, `torch.Tensor` and `torch.nn.functional`.
TENSOR_RULES: dict[str, Rule] = {
    "add __add__ __radd__": partial(_unless_neutral, "Add", 0),
    "add_ __iadd__": partial(_binary, "Add"),
    "sub __sub__": partial(_unless_neutral, "Sub", 0),
    "sub_ __isub__": partial(_binary, "Sub"),
    "__rsub__": lambda tape, x, other: _binary("Sub", tape, other, x),
    "mul __mul__ __rmul__": partial(_unless_neutral, "Mul", 1),
    "mul_ __imul__": partial(_binary, "Mul"),
    "div true_divide __truediv__ __itruediv__": partial(_on_floats, "Div"),
    "pow __pow__": partial(_on_floats, "Pow"),
    "square": lambda tape, x: _binary("Mul", tape, x, x),
    "rsqrt": lambda tape, x: _binary("Div", tape, 1, unary("Sqrt", tape, x)),
    "eq __eq__": partial(_binary, "Equal"),
    "ne __ne__": lambda tape, x, other: tape.add("Not", _binary("Equal", tape, x, other)),
    "gt __gt__": partial(_binary, "Greater"),
    "lt __lt__": partial(_binary, "Less"),
    "__invert__": _invert,
    **{
        op.lower(): partial(_plain, op)
        for op in ("Sigmoid", "Tanh", "Erf", "Exp", "Log", "Sqrt", "Abs", "Sin", "Cos")
    },
    "neg __neg__": partial(_plain, "Neg"),
    "clamp clip": clamp,
    "masked_fill": _masked_fill,
    "mean": partial(_reduce, "ReduceMean"),
    "sum": partial(_reduce, "ReduceSum"),
    "amax": partial(_reduce, "ReduceMax"),
    "matmul bmm __matmul__": matmul,
    "baddbmm": _baddbmm,
    "einsum": _einsum,
    "to": _to,
    "Tensor.float": lambda tape, x: _to(tape, x, torch.float32),
    "Tensor.long": lambda tape, x: _to(tape, x, torch.int64),
    "type_as": _type_as,
    "contiguous clone detach": lambda tape, x: x,
    "view reshape": reshape,
    "flatten": _flatten,
    "unflatten": _unflatten,
    "permute": _permute,
    "transpose": transpose,
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "expand": _expand,
    "expand_as": lambda tape, x, other: _expand(tape, x, other.shape),
    "cat concat": _cat,
    "stack": _stack,
    "__getitem__": _index,
    "split": _split,
    "chunk": _chunk,
    "unbind": _unbind,
    "roll": _roll,
}
