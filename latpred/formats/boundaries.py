"""The operators with which stage files encode a tensor and restore it, whatever the format.

Their arithmetic is that of `agent.worker.encodings`.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from latpred.formats.stage_parts import AddedOperator, SlicedFile, has_sure_shapes
from latpred.graph.structure import Shape, Tensor
from latpred.tensor_encodings import (
    LARGEST_FLOAT16,
    LEAST_SCALE,
    MASKED,
    STEPS,
    channel_axis,
    runs_of,
)


@dataclass(frozen=True)
class EncodedBoundary:
    crossing: tuple[Tensor, ...]  # in place of the tensor
    encoding: tuple[AddedOperator, ...]
    decoding: tuple[AddedOperator, ...]


def boundary_of(file: SlicedFile, name: str, encoding: str, layout: str | None) -> EncodedBoundary:
    """For a tensor that crosses as float16 or int8."""
    tensor = file.tensors[name]
    whole = Tensor(name, tensor.shape, tensor.dtype)
    sender, receiver = (_Operators(f"{name}.{x}", file.tensors) for x in ("encode", "decode"))
    values = sender.cast(whole, "float32")
    if encoding == "float16":
        saturated = sender.clip(values, -LARGEST_FLOAT16, LARGEST_FLOAT16)
        crossing = [sender.cast(saturated, "float16")]
        restored = receiver.cast(crossing[0], "float32")
    else:
        axes: tuple[int, ...] = (1,)
        if has_sure_shapes(file.graph):
            values = sender.reshape(values, tuple(runs_of(tensor.shape, layout)))
        else:  # runs need a known length, so each channel has one range
            axes = tuple(range(len(tensor.shape)))
            axes = tuple(x for x in axes if x != channel_axis(tensor.shape, layout)) or axes
        steps, scale, offset = crossing = _quantise(sender, values, axes)
        restored = receiver.cast(steps, "float32")
        restored = receiver.add("Add", receiver.add("Mul", restored, scale), offset)
        restored = receiver.reshape(restored, tensor.shape)
    receiver.cast(restored, tensor.dtype).name = name
    for sent, role in zip(crossing, (encoding, "scale", "offset"), strict=False):
        sent.name = _unused(f"{name}.{role}", file.tensors)
    return EncodedBoundary(tuple(crossing), tuple(sender.added), tuple(receiver.added))


def _quantise(to: "_Operators", values: Tensor, axes: tuple[int, ...]) -> list[Tensor]:
    values = to.clip(values, -MASKED, MASKED)
    low, high = (to.reduce(op, values, axes) for op in ("ReduceMin", "ReduceMax"))
    scale = to.add("Div", to.add("Sub", high, low), to.constant(STEPS))
    scale = to.clip(scale, LEAST_SCALE, MASKED)
    anchor = to.add("Min", to.clip(low, 0, MASKED), high)
    below = to.add("Round", to.add("Div", to.add("Sub", low, anchor), scale))
    offset = to.add("Add", to.add("Mul", below, scale), anchor)
    steps = to.add("Round", to.add("Div", to.add("Sub", values, offset), scale))
    return [to.cast(to.clip(steps, 0, STEPS), "uint8"), scale, offset]


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


class _Operators:
    def __init__(self, prefix: str, taken: Collection[str]) -> None:
        self._prefix, self._taken, self._count = prefix, taken, 0
        self.added: list[AddedOperator] = []

    def add(self, op: str, *inputs: Tensor) -> Tensor:
        return self._add(op, inputs, inputs[0].shape, inputs[0].dtype)

    def constant(self, value: float | Shape) -> Tensor:
        array = np.array(value, "int64" if isinstance(value, tuple) else "float32")
        return Tensor(self._name(), array.shape, array.dtype.name, True, array)

    def clip(self, tensor: Tensor, least: float, most: float) -> Tensor:
        return self.add("Clip", tensor, self.constant(least), self.constant(most))

    def cast(self, tensor: Tensor, dtype: str) -> Tensor:
        return tensor if tensor.dtype == dtype else self._add("Cast", [tensor], tensor.shape, dtype)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        if tensor.shape == shape:
            return tensor
        return self._add("Reshape", (tensor, self.constant(shape)), shape, tensor.dtype)

    def reduce(self, op: str, tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
        shape = tuple(1 if axis in axes else size for axis, size in enumerate(tensor.shape))
        return self._add(op, (tensor, self.constant(axes)), shape, tensor.dtype)

    def _add(self, op: str, inputs: Collection[Tensor], shape: Shape, dtype: str) -> Tensor:
        self.added.append(AddedOperator(op, tuple(inputs), Tensor(self._name(), shape, dtype)))
        return self.added[-1].output

    def _name(self) -> str:
        self._count += 1
        return _unused(f"{self._prefix}.{self._count}", self._taken)
