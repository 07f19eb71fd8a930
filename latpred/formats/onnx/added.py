"""Writes the operators that a stage gains, in its model's opset."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from latpred.formats.onnx.inference import DTYPE_CODES
from latpred.formats.stage_parts import AddedOperator

FIRST_OPSET = 7  # before it, operators broadcast only along the last axes
_FIRST_WITH_ROUND = 11
# The opset from which these attributes are inputs.
_ONCE_ATTRIBUTES = {
    "Clip": (11, ("min", "max")),
    "ReduceMin": (18, ("axes",)),
    "ReduceMax": (18, ("axes",)),
}


def nodes_of(added: AddedOperator, opset: int) -> Iterator[onnx.NodeProto]:
    op, inputs, output = added.op, added.inputs, added.output.name
    attrs: dict[str, Any] = {"to": DTYPE_CODES[added.output.dtype]} if op == "Cast" else {}
    since, keys = _ONCE_ATTRIBUTES.get(op, (0, ()))
    if opset < since:
        attrs = {key: np.asarray(x.value).tolist() for key, x in zip(keys, inputs[1:], strict=True)}
        inputs = inputs[:1]
    yield from (_constant(x.name, x.value) for x in inputs if x.constant)
    names = [x.name for x in inputs]
    if op == "Round" and opset < _FIRST_WITH_ROUND:  # this differs only at a tie
        half, raised = f"{output}.half", f"{output}.raised"
        yield _constant(half, np.float32(0.5))
        yield helper.make_node("Add", [*names, half], [raised])
        op, names = "Floor", [raised]
    yield helper.make_node(op, names, [output], **attrs)


def _constant(name: str, value: Any) -> onnx.NodeProto:
    return helper.make_node(
        "Constant", [], [name], value=numpy_helper.from_array(np.asarray(value))
    )
