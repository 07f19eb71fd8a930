"""One of OpenVINO's operations, while it is being decomposed into ONNX layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from latpred.formats.openvino.xml import Operation, Source
from latpred.graph.assembler import Assembler, Typed
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import Shape, Tensor


@dataclass
class GraphUnderConstruction:
    """What the operations of one graph, or of one round of a body, share."""

    readers: Mapping[Source, Sequence[Operation]]
    tensors: dict[Source, Tensor]
    reshaped_weights: dict[tuple[Tensor, Shape], Tensor]


class Decomposition:
    """Its layers are kept apart, so that a translation that fails leaves nothing behind."""

    def __init__(
        self, operation: Operation, name: str, surroundings: GraphUnderConstruction
    ) -> None:
        """Start on one operation."""
        self.operation, self.name, self._around = operation, name, surroundings
        self.inputs = [surroundings.tensors[source] for source in operation.sources]
        self.covered = [operation]  # and the followers that it absorbed
        self.part = Assembler()
        self._numbers = count(1)

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    def shape(self, index: int = 0) -> Shape:
        """An output's shape, according to the file."""
        if not self.operation.outputs[index].is_fixed:
            raise UnknownShapeError
        return self.operation.outputs[index].shape

    def integers(self, index: int) -> list[int] | None:
        """The values of an input, if it is there and they are known."""
        value = self.inputs[index].value if index < len(self.inputs) else None
        return None if value is None else [int(number) for number in value.ravel()]

    def emit(self, op: str, *inputs: Tensor | None, **attrs: Any) -> Tensor:
        """Add a layer with one output, and return that."""
        name = self._new_name()
        return self.part.add_layer(name, op, inputs, [name], attrs)[0]

    def emit_shaped(
        self, op: str, inputs: Sequence[Tensor | None], typed: Sequence[Typed], **attrs: Any
    ) -> tuple[Tensor, ...]:
        """Add a layer with several outputs, or one whose shapes the operator table cannot tell."""
        name = self._new_name()
        outputs = [f"{name}:{index}" for index in range(len(typed))]
        return self.part.add_layer(name, op, inputs, outputs, attrs, lambda _: list(typed))

    def literal(self, value: Any, dtype: str = "int64") -> Tensor:
        """A new constant with values."""
        array = np.asarray(value, dtype)
        return Tensor(self._new_name(), array.shape, dtype, True, array)

    def weight(self, *shape: int) -> Tensor:
        """A new constant without values."""
        return Tensor(self._new_name(), shape, constant=True)

    def reshaped(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """A tensor in another shape. A weight needs no layer for that."""
        if tensor.shape == tuple(shape):
            return tensor
        if tensor.constant and tensor.value is None:  # layers that shared it still do
            twin = Tensor(self._new_name(), tuple(shape), tensor.dtype, True)
            return self._around.reshaped_weights.setdefault((tensor, twin.shape), twin)
        return self.emit("Reshape", tensor, self.literal(shape))

    def transposed(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        """A tensor with its axes permuted, by a reshape where no data moves."""
        long_axes = [axis for axis in order if tensor.shape[axis] > 1]
        if long_axes == sorted(long_axes) or (tensor.constant and tensor.value is None):
            return self.reshaped(tensor, [tensor.shape[axis] for axis in order])
        return self.emit("Transpose", tensor, perm=list(order))

    def absorb(self, kind: str, *shapes: Shape) -> bool:
        """Absorb the only reader if it applies a constant, and say whether that happened."""
        result = self.covered[-1].name, 0
        readers = self._around.readers.get(result, ())
        if len(readers) != 1 or readers[0].type != kind or len(readers[0].outputs) != 1:
            return False
        others = [self._around.tensors.get(x) for x in readers[0].sources if x != result]
        if len(others) != 1 or others[0] is None or not others[0].constant:
            return False
        rank = len(self.operation.outputs[0].shape)
        if _padded(others[0].shape, rank) not in [_padded(shape, rank) for shape in shapes]:
            return False
        self.covered.append(readers[0])
        return True

    def _new_name(self) -> str:
        return f"{self.name}~{next(self._numbers)}"


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
