"""A generated ONNX model with its weights inside the file, as most users' files have them.

A runtime maps external weights, but reads and copies embedded ones, which changes its peak memory.
Protobuf merges messages that follow each other, so the device can append each weight to the file.
"""

from latpred.agent.protocol.measuring import EmbeddedWeight
from latpred.formats.written import WrittenModel

_MODEL_GRAPH, _GRAPH_INITIALIZER, _TENSOR_RAW_DATA = 7, 5, 9  # field numbers in onnx.proto


def _field_start(number: int, length: int) -> bytes:
    start = bytearray([number << 3 | 2])
    while length > 0x7F:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*start, length])


def without_pools(file: WrittenModel) -> tuple[bytes, list[EmbeddedWeight]]:
    """The front of the file, and the weights that belong behind it."""
    if not file.pools:
        return file.data, []
    from onnx import ModelProto

    model = ModelProto.FromString(file.data)
    weights: dict[str, EmbeddedWeight] = {}
    for index, tensor in reversed(list(enumerate(model.graph.initializer))):
        if place := {entry.key: entry.value for entry in tensor.external_data}:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            size = int(place["length"])
            header = tensor.SerializeToString() + _field_start(_TENSOR_RAW_DATA, size)
            for number in (_GRAPH_INITIALIZER, _MODEL_GRAPH):
                header = _field_start(number, len(header) + size) + header
            noise = file.pools[place["location"]]
            weights[tensor.name] = {**noise, "size_bytes": size, "header": header.hex()}
            del model.graph.initializer[index]
    # PyTorch's exporter puts matrices last, and the order decides what an allocator can reuse.
    matrices = {
        name for node in model.graph.node if node.op_type == "MatMul" for name in node.input
    }
    weights = dict(reversed(weights.items()))
    order = sorted(weights, key=matrices.__contains__)
    return model.SerializeToString(), [weights[name] for name in order]
