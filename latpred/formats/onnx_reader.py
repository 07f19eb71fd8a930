"""Reads an ONNX model into a graph. Weights give their shapes and nothing else."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import AttributeProto, numpy_helper

from latpred.errors import ModelError
from latpred.formats.onnx_inference import ForeignShapes, declared_shape, dtype_name
from latpred.formats.options import Declared, InputOptions
from latpred.graph.assembler import MAX_LAYERS, MAX_VALUE_ELEMENTS, Assembler, check_shape
from latpred.graph.structure import Graph, Tensor

MAX_FILE_BYTES = 2**31 - 1  # Protobuf's own limit; larger models keep their weights outside
_RENAMED = {"Upsample": "Resize"}


def read_onnx_file(path: Path, options: InputOptions) -> Graph:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ModelError("An ONNX file cannot be over 2 GB. Export it with external data.")
    data = path.read_bytes()
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        if data.startswith(b"\x08"):  # the IR version, with which exporters begin
            raise ModelError(
                "The ONNX file is truncated or damaged. Export or download it again."
            ) from None
        model = onnx.ModelProto()
    del data
    return read_onnx(model, path.stem, options)


def read_onnx(model: onnx.ModelProto, name: str, options: InputOptions) -> Graph:
    if not model.HasField("graph"):
        if model.ir_version and model.producer_name:
            raise ModelError("The ONNX file is truncated: it has no graph. Export it again.")
        raise ModelError("This is not an ONNX model. Export the network as an .onnx file.")
    if not model.graph.output:
        raise ModelError("The model has no outputs. Export it again.")
    if len(model.graph.node) > MAX_LAYERS:
        raise ModelError(f"The model is past the limit of {MAX_LAYERS} layers. Split it first.")
    try:
        return _Reader(model, options).read(name)
    except (ValueError, TypeError, KeyError, IndexError, OverflowError) as error:
        raise ModelError(f"The ONNX file is damaged ({error}). Export it again.") from error


class _Reader:
    def __init__(self, model: onnx.ModelProto, options: InputOptions) -> None:
        self._model = model
        self._options = options
        self._assembler = Assembler()
        self._foreign = ForeignShapes(model, self._assembler.warnings)
        self._tensors: dict[str, Tensor] = {}
        self._functions = {f"{function.domain}:{function.name}" for function in model.functions}
        self._layer_names: set[str] = set()

    def read(self, name: str) -> Graph:
        graph = self._model.graph
        self._add_weights(graph)
        inputs = [value for value in graph.input if value.name not in self._tensors]
        _check_text(*(value.name for value in inputs))
        declared = {value.name: declared_shape(value.type) for value in inputs}
        declared |= {
            name: declared[name] or [] for name in self._options.values if name in declared
        }
        self._options.check_names(list(declared))
        self._options.check_complete(declared)
        for value in inputs:
            self._add_input(value.name, declared[value.name], value.type.tensor_type.elem_type)
        self._add_nodes(graph)
        return self._assembler.finish(name, self._outputs_of(graph))

    def _outputs_of(self, graph: onnx.GraphProto) -> list[Tensor]:
        for value in graph.output:
            if value.name not in self._tensors:
                raise ModelError(
                    f"No layer makes the output '{value.name}'. Export the model again."
                )
        return [self._tensors[value.name] for value in graph.output]

    def _add_weights(self, graph: onnx.GraphProto) -> None:
        for proto in graph.initializer:
            self._tensors[proto.name] = _constant(proto.name, proto)
        for sparse in graph.sparse_initializer:
            name, dtype = sparse.values.name, dtype_name(sparse.values.data_type)
            self._tensors[name] = Tensor(name, tuple(sparse.dims), dtype, constant=True)

    def _add_input(self, name: str, declared: Declared, element_type: int) -> None:
        dtype = dtype_name(element_type)
        shape = self._options.shape_of(name, declared, self._assembler.assumptions)
        value = self._options.values.get(name)
        self._tensors[name] = self._assembler.add_input(name, shape, dtype, value)

    def _add_nodes(self, graph: onnx.GraphProto) -> None:
        name_counts = Counter(node.name for node in graph.node)
        unique = {name for name, count in name_counts.items() if name and count == 1}
        for node, reads in _in_running_order(graph.node, self._tensors):
            name = node.name
            if name not in unique:
                name = next(filter(None, node.output), node.op_type)
            while name in self._layer_names or (name != node.name and name in unique):
                name += "'"
            self._layer_names.add(name)
            self._add_node(name, node, reads)

    def _add_node(self, name: str, node: onnx.NodeProto, reads: list[str]) -> None:
        _check_text(node.name, node.op_type, node.domain, *node.output)
        standard = node.domain in ("", "ai.onnx")
        op = (
            _RENAMED.get(node.op_type, node.op_type)
            if standard
            else f"{node.domain}:{node.op_type}"
        )
        inputs = [self._tensors[source] if source else None for source in reads]
        outputs = [output for output in node.output if output] or [name]
        if twice := next((output for output in outputs if output in self._tensors), None):
            raise ModelError(f"The tensor '{twice}' is made twice. Export the model again.")
        if op == "Constant":
            made = self._assembler.add_constant(name, _literal(outputs[0], node))
        elif op == "If" and inputs and inputs[0] is not None and inputs[0].value is not None:
            self._add_branch(name, node, inputs[0])
            return
        else:
            attrs = {a.name: _attribute(a) for a in node.attribute}
            if op in self._functions or any(a.type == AttributeProto.GRAPH for a in node.attribute):
                self._warn_of_unread_body(name, op)
            if op == "Cast":
                attrs["to"] = dtype_name(attrs["to"])
            source, doubtful = (
                self._foreign.source_for(node),
                self._foreign.spread_doubt(reads, outputs),
            )
            made = self._assembler.add_layer(name, op, inputs, outputs, attrs, source, doubtful)
        self._tensors.update((tensor.name, tensor) for tensor in made)

    def _warn_of_unread_body(self, name: str, op: str) -> None:
        steering = [t.name for t in self._assembler.inputs if t.elements == 1 and not t.constant]
        flags = " ".join(f"--value {tensor}=N" for tensor in steering)
        self._assembler.warnings.append(
            f"The layers inside '{name}' ({op}) are not counted, so the true time may be far "
            "above the prediction and its interval."
            + (f" If an input steers it, add {flags}." if flags and op == "If" else "")
        )

    def _add_branch(self, name: str, node: onnx.NodeProto, condition: Tensor) -> None:
        """An If on a constant is the branch that it takes."""
        taken = "then_branch" if np.any(np.asarray(condition.value)) else "else_branch"
        branch = {attribute.name: attribute.g for attribute in node.attribute}[taken]
        self._assembler.add_constant(name, condition, "If")
        self._add_weights(branch)
        self._add_nodes(branch)
        self._tensors.update(zip(node.output, self._outputs_of(branch), strict=True))


def _check_text(*names: str | bytes) -> None:
    """Protobuf hands over bytes where a name is not valid UTF-8."""
    if any(isinstance(name, bytes) for name in names):
        raise ValueError("a name in it is not text")


def _constant(name: str, proto: onnx.TensorProto) -> Tensor:
    shape, dtype = tuple(proto.dims), dtype_name(proto.data_type)
    check_shape(shape, f"The constant '{name}'")
    # External data is never opened, so a path in the file leads nowhere.
    inside = proto.data_location != onnx.TensorProto.EXTERNAL
    small = inside and prod(shape) <= MAX_VALUE_ELEMENTS
    return Tensor(name, shape, dtype, True, numpy_helper.to_array(proto) if small else None)


def _literal(name: str, node: onnx.NodeProto) -> Tensor:
    attribute = node.attribute[0]
    if attribute.type == AttributeProto.TENSOR:
        return _constant(name, attribute.t)
    if attribute.type == AttributeProto.SPARSE_TENSOR:
        return Tensor(name, tuple(attribute.sparse_tensor.dims), constant=True)
    value = np.asarray(_attribute(attribute))
    value = value.astype(np.float32) if value.dtype.kind == "f" else value
    return Tensor(name, value.shape, value.dtype.name, True, value)


def _attribute(attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return list(attribute.ints)
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.FLOATS:
            return list(attribute.floats)
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.TENSOR:
            return _constant(attribute.name, attribute.t).value
    return None


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, then the outer tensors that its subgraphs use."""
    captured: dict[str, None] = {}
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            body = attribute.g
            own = {"", *(v.name for v in body.input), *(t.name for t in body.initializer)}
            own.update(output for inner in body.node for output in inner.output)
            used = [name for inner in body.node for name in _reads(inner)]
            used += [value.name for value in body.output]
            captured.update(dict.fromkeys(name for name in used if name not in own))
    return [*node.input, *captured]


def _in_running_order(
    nodes: Sequence[onnx.NodeProto], known: dict[str, Tensor]
) -> Iterator[tuple[onnx.NodeProto, list[str]]]:
    """The file's order where it is valid. The caller adds each node's outputs to `known`."""
    nodes = list(nodes)
    reads = [_reads(node) for node in nodes]
    missing = [{name for name in names if name and name not in known} for names in reads]
    waiting = defaultdict(list)
    for index, names in enumerate(missing):
        for name in names:
            waiting[name].append(index)
    ready = [index for index, names in enumerate(missing) if not names]
    while ready:
        index = heapq.heappop(ready)
        yield nodes[index], reads[index]
        for output in nodes[index].output:
            for reader in waiting.pop(output, ()):
                missing[reader].remove(output)
                if not missing[reader]:
                    heapq.heappush(ready, reader)
    if waiting:
        made = {output for node in nodes for output in node.output}
        tensor = next((name for name in waiting if name not in made), next(iter(waiting)))
        node = nodes[waiting[tensor][0]]
        cause = "which depends on a cycle of layers" if tensor in made else "which nothing makes"
        raise ModelError(
            f"Layer '{node.name or next(iter(node.output), '')}' ({node.op_type}) reads "
            f"'{tensor}', {cause}. Export the model again."
        )
