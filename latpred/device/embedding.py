"""A generated ONNX model with its weights inside the file, as most users' files have them.

A runtime maps external weights, but reads and copies embedded ones, which changes its peak memory.
Protobuf merges messages that follow each other, so the device can append each weight to the file.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from latpred.agent.measure.random_data import with_appended_weights, write_with_weights
from latpred.agent.protocol.measuring import EmbeddedWeight
from latpred.formats.written import WrittenModel
from latpred.scratch import ScratchFolder

if TYPE_CHECKING:
    from onnx import TensorProto

_MODEL_GRAPH, _GRAPH_INITIALIZER, _TENSOR_RAW_DATA = 7, 5, 9  # field numbers in onnx.proto


def _field_start(number: int, length: int) -> bytes:
    start = bytearray([number << 3 | 2])
    while length > 0x7F:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*start, length])


def with_random_weights(file: WrittenModel) -> bytes:
    """One file that needs no other."""
    if not file.pools:
        return with_appended_weights(file.data, file.appended)
    with ScratchFolder() as scratch:
        write_with_weights(path := Path(scratch, "model"), *without_pools(file))
        return path.read_bytes()


def without_pools(file: WrittenModel) -> tuple[bytes, list[EmbeddedWeight]]:
    """The front of the file, and the weights that belong behind it.

    As from PyTorch's exporter, matrices come last and names are long. A long name is allocated
    between two weights, so the room that ONNX Runtime frees as it repacks them is seldom reused.
    """
    if not file.pools:
        return file.data, []
    from onnx import ModelProto

    model = ModelProto.FromString(file.data)
    graph = model.graph
    matrices = {name for node in graph.node if node.op_type == "MatMul" for name in node.input}
    pooled = sorted(
        (x for x in graph.initializer if x.external_data), key=lambda x: x.name in matrices
    )
    names = {tensor.name: f"embedded::weight_{index}" for index, tensor in enumerate(pooled)}
    weights = [_embedded(tensor, names[tensor.name], file) for tensor in pooled]
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].external_data:
            del graph.initializer[index]
    return model.SerializeToString(), weights


def _embedded(pooled: "TensorProto", name: str, file: WrittenModel) -> EmbeddedWeight:
    place = {entry.key: entry.value for entry in pooled.external_data}
    size, tensor = (
        int(place["length"]),
        type(pooled)(name=name, dims=pooled.dims, data_type=pooled.data_type),
    )
    header = tensor.SerializeToString() + _field_start(_TENSOR_RAW_DATA, size)
    for number in (_GRAPH_INITIALIZER, _MODEL_GRAPH):
        header = _field_start(number, len(header) + size) + header
    return {**file.pools[place["location"]], "size_bytes": size, "header": header.hex()}
