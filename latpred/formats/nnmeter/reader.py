"""Reads nn-Meter's JSON graph, which it makes from TensorFlow or ONNX, into ONNX's form.

Its shapes have the channels last and are sometimes wrong, so they are the last resort.
"""

import json
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from latpred.errors import ModelError, cause_of
from latpred.files import decode_text, read_within
from latpred.formats.nnmeter.operators import NnMeterNode, channels_first, translate
from latpred.formats.options import InputOptions
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS, MAX_LAYERS, Assembler, too_many_layers
from latpred.graph.structure import Graph, Tensor

MAX_FILE_BYTES = 100_000_000
_REMEDY = "Make it again with `nn-meter get_ir`, or give the model as an ONNX or TFLite file."
_CONSTANTS = ("Const", "Constant", "Shape", "")


def read_nnmeter_file(path: Path, options: InputOptions) -> Graph:
    """Read a JSON file of nn-Meter's."""
    try:
        data = json.loads(decode_text(read_within(path, MAX_FILE_BYTES)))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"The JSON file cannot be read ({cause_of(error)}). {_REMEDY}") from None
    return read_nnmeter(data, path.stem, options)


def read_nnmeter(data: Mapping[str, Any], name: str, options: InputOptions) -> Graph:
    """Read a graph of nn-Meter's that is in memory."""
    if not data or not all(isinstance(x, Mapping) and "attr" in x for x in data.values()):
        raise ModelError(f"This is not an nn-Meter graph, whose layers all have `attr`. {_REMEDY}")
    if len(data) > MAX_LAYERS:
        raise too_many_layers()
    reader = _Reader(options)
    try:
        return reader.read(name, data)
    except CycleError as error:
        raise ModelError(f"Layer '{error.args[1][0]}' is in a cycle. {_REMEDY}") from None
    except MALFORMED_MODEL_ERRORS as error:
        raise ModelError(
            f"Layer '{reader.at}' is damaged ({cause_of(error)}). {_REMEDY}"
        ) from error


class _Reader:
    def __init__(self, options: InputOptions) -> None:
        self._options = options
        self._assembler = Assembler()
        # The file does not say which part of a split each reader gets, so they take turns.
        self._results: dict[str, Iterator[Tensor]] = {}
        self.at = ""

    def read(self, name: str, data: Mapping[str, Any]) -> Graph:
        nodes, sources = {}, {}
        for self.at, entry in data.items():
            nodes[self.at] = NnMeterNode(str(self.at), entry["attr"])
            named = (x if x in data else x.rpartition(":")[0] for x in entry.get("inbounds", ()))
            sources[self.at] = [source for source in named if source in data]
        inputs = self._add_inputs([node for own, node in nodes.items() if not sources[own]])
        for self.at in TopologicalSorter(sources).static_order():
            given = [next(self._results[source]) for source in sources[self.at]]
            self._results[self.at] = cycle(
                self._add(nodes[self.at], given or inputs.get(self.at, []))
            )
        layers = self._assembler.layers
        read = {tensor for layer in layers for tensor in layer.inputs}
        if not layers:
            raise ModelError(f"No layer of the graph reads an input. {_REMEDY}")
        return self._assembler.finish(name, [x.output for x in layers if x.output not in read])

    def _add_inputs(self, starts: list[NnMeterNode]) -> dict[str, list[Tensor]]:
        """A graph from ONNX has no placeholder, so its first layers stand in."""
        found = {}
        placeholders = [x for x in starts if x.type == "Placeholder"]
        for node in placeholders or [x for x in starts if x.type not in _CONSTANTS]:
            self.at = node.name
            found[node.name] = node.declared("output_shape" if placeholders else "input_shape")
        declared = {name: [n if n > 0 else "" for n in shape] for name, shape in found.items()}
        shapes = self._options.shapes_of(declared, self._assembler.assumptions)
        return {
            name: [self._assembler.add_input(name, channels_first(shape), "float32")]
            for name, shape in shapes.items()
        }

    def _add(self, node: NnMeterNode, given: list[Tensor]) -> tuple[Tensor, ...]:
        if node.type == "Placeholder":
            return self._assembler.add_constant(node.name, given[0], "Placeholder")
        if node.type in _CONSTANTS or all(tensor.constant for tensor in given):
            return self._assembler.add_constant(node.name, _constant(node))
        op, inputs, attrs, shapes = translate(node, given)
        names = [f"{node.name}:{index}" for index in range(len(shapes) or 1)]
        return self._assembler.add_layer(
            node.name, op, inputs, names, attrs, lambda _: [(x, "float32") for x in shapes]
        )


def _constant(node: NnMeterNode) -> Tensor:
    numbers = node.attrs.get("constant")
    if isinstance(numbers, list) and len(numbers) == 1:
        # That it is one number matters, and which hardly does.
        number = numbers[0] if isinstance(numbers[0], int | float) else 0.5
        with np.errstate(over="ignore"):
            return Tensor(node.name, (), "float32", True, np.asarray(number, np.float32))
    shape = node.attrs.get("tensor_shape") or ()
    return Tensor(node.name, tuple(max(int(size), 1) for size in shape[:5]), constant=True)
