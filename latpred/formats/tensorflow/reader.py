"""Reads a frozen TensorFlow graph, which OpenVINO turns into an IR for that."""

import shutil
from dataclasses import replace
from pathlib import Path

from latpred.formats.openvino.conversion import convert
from latpred.formats.openvino.graph import translate
from latpred.formats.openvino.reader import chosen_inputs, refusing_damage
from latpred.formats.openvino.weights import read_constants, weights_file
from latpred.formats.openvino.xml import operations_of, parse_ir
from latpred.formats.options import InputOptions
from latpred.formats.tensorflow.names import node_names
from latpred.formats.tensorflow.nodes import read_nodes
from latpred.graph.structure import Graph
from latpred.scratch import ScratchFolder


def read_tensorflow_file(path: Path, options: InputOptions) -> Graph:
    """Read a frozen graph. OpenVINO must be installed."""
    with refusing_damage("The TensorFlow graph is truncated or damaged ({}). Freeze it again."):
        return _read(path, options)


def _read(path: Path, options: InputOptions) -> Graph:
    nodes = read_nodes(path)
    # Freezing leaves placeholders behind that nothing reads.
    read = {source for node in nodes.values() for source in node.sources}
    declared = {
        n: node.shape for n, node in nodes.items() if node.op == "Placeholder" and n in read
    }
    if not declared:
        raise ValueError("no node reads a Placeholder")
    shapes, values, notes = chosen_inputs(declared, options)
    with ScratchFolder() as folder:
        fixed = Path(folder, "fixed.xml")
        # OpenVINO goes by the suffix.
        given = path if path.suffix == ".pb" else shutil.copyfile(path, Path(folder, "given.pb"))
        convert([given], fixed, shapes, values)
        operations = operations_of(parse_ir(fixed))
        constants = read_constants(operations, weights_file(fixed))
    graph = translate(operations, constants, values, list(nodes), node_names(operations, nodes))
    return replace(graph, name=path.stem, assumptions=(*notes, *graph.assumptions))
