"""Reads an ONNX model into a graph. Weights give their shapes and nothing else."""

from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from latpred.errors import ModelError, cause_of
from latpred.formats.onnx.denormals import DENORMAL_CAUTION, begins_denormal, holds_denormals
from latpred.formats.onnx.external import external_files, stored_tensors
from latpred.formats.onnx.inference import declared_shape
from latpred.formats.onnx.nodes import NodeReader
from latpred.formats.onnx.overridable import marking_overridable
from latpred.formats.onnx.scope import Scope
from latpred.formats.onnx.skimming import structure_of
from latpred.formats.onnx.values import check_text
from latpred.formats.options import InputOptions, dimension_names
from latpred.graph.assembler import Assembler
from latpred.graph.structure import Graph

MAX_FILE_BYTES = 2**31 - 1  # Protobuf's own limit; larger models keep their weights outside


def read_onnx_file(path: Path, options: InputOptions) -> Graph:
    """Read an ONNX file without loading its large weights."""
    model = skim_onnx_file(path)
    return with_denormals_noted(read_onnx(model, path.stem, options), model)


def skim_onnx_file(path: Path) -> onnx.ModelProto:
    """The model, without the values of its large weights."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ModelError("An ONNX file cannot be over 2 GB. Export it with external data.")
    try:
        return onnx.load_model_from_string(structure_of(path))
    except (DecodeError, ValueError):
        with path.open("rb") as file:
            if file.read(1) == b"\x08":  # the IR version, with which exporters begin
                raise ModelError(
                    "The ONNX file is truncated or damaged. Export or download it again."
                ) from None
        return onnx.ModelProto()


def with_denormals_noted(graph: Graph, model: onnx.ModelProto) -> Graph:
    """For a model that was skimmed or just exported: any other's weights are costly to get at."""
    if not begins_denormal(model.graph.initializer):
        return graph
    return replace(graph, cautions=(*graph.cautions, DENORMAL_CAUTION))


def weight_cautions(source: Path | onnx.ModelProto) -> tuple[str, ...]:
    """From all its weights, of a model that has run."""
    files = {}
    if isinstance(source, Path):
        files = {name: source.parent / name for name in external_files(source)}
        source = onnx.load_model_from_string(source.read_bytes())
    return (DENORMAL_CAUTION,) * holds_denormals(stored_tensors(source.graph), files)


def read_onnx(
    model: onnx.ModelProto, name: str, options: InputOptions, scope: Scope | None = None
) -> Graph:
    """Read an ONNX model that is in memory."""
    if not model.HasField("graph"):
        if model.ir_version and model.producer_name:
            raise ModelError("The ONNX file is truncated: it has no graph. Export it again.")
        raise ModelError("This is not an ONNX model. Export the network as an .onnx file.")
    if not model.graph.output:
        raise ModelError("The model has no outputs. Export it again.")
    try:
        return _read(model, name, options, scope or Scope())
    except (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError) as error:
        raise ModelError(
            f"The ONNX file is damaged ({cause_of(error)}). Export it again."
        ) from error


def _read(model: onnx.ModelProto, name: str, options: InputOptions, scope: Scope) -> Graph:
    graph, assembler = model.graph, Assembler()
    reader = NodeReader(model, assembler)
    reader.add_weights(graph, scope)
    inputs = {value.name: value.type for value in graph.input if value.name not in scope.tensors}
    check_text(*inputs)
    declared = {own: declared_shape(type_) for own, type_ in inputs.items()}
    declared |= {own: declared[own] or [] for own in options.values if own in declared}
    for own, shape in options.shapes_of(declared, assembler.assumptions).items():
        scope.tensors[own] = reader.add_input(own, inputs[own], shape, options.values.get(own))
    reader.add_nodes(graph.node, scope)
    read = assembler.finish(name, [scope.tensor(value.name) for value in graph.output])
    read = replace(read, dimension_names=dimension_names(declared))
    return marking_overridable(read, model, scope)
