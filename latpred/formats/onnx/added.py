"""Writes the operators that a stage gains, in its model's opset."""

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


def add_operator(graph: onnx.GraphProto, added: AddedOperator, opset: int) -> None:
    op, inputs, output = added.op, added.inputs, added.output.name
    attrs: dict[str, Any] = {"to": DTYPE_CODES[added.output.dtype]} if op == "Cast" else {}
    since, keys = _ONCE_ATTRIBUTES.get(op, (0, ()))
    if opset < since:
        attrs = {key: np.asarray(x.value).tolist() for key, x in zip(keys, inputs[1:], strict=True)}
        inputs = inputs[:1]
    constants = {x.name: x.value for x in inputs if x.value is not None}
    names = [x.name for x in inputs]
    if op == "Round" and opset < _FIRST_WITH_ROUND:  # this differs only at a tie
        half, raised = f"{output}.half", f"{output}.raised"
        constants[half] = np.array(0.5, np.float32)
        graph.node.append(helper.make_node("Add", [*names, half], [raised]))
        op, names = "Floor", [raised]
    graph.node.append(helper.make_node(op, names, [output], **attrs))
    graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in constants.items())
