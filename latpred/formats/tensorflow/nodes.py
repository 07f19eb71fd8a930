"""The nodes of a TensorFlow GraphDef, read without TensorFlow."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.empty_pb2 import Empty  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from google.protobuf.unknown_fields import UnknownFieldSet  # type: ignore[import-untyped]

from latpred.files import read_within
from latpred.formats.options import Declared
from latpred.graph.assembler import MAX_LAYERS, too_many_layers

MAX_FILE_BYTES = 2**31 - 1  # Protobuf's own limit
# Field numbers in TensorFlow's graph.proto, node_def.proto, attr_value.proto, tensor_shape.proto.
_NODES, _NAME, _OP, _INPUTS, _ATTRS, _KEY, _VALUE = 1, 1, 2, 3, 5, 1, 2
_SHAPE, _DIMENSIONS, _SIZE, _UNKNOWN_RANK = 7, 2, 1, 3


@dataclass(frozen=True)
class TensorFlowNode:
    op: str
    sources: tuple[str, ...]  # the nodes whose data it reads
    shape: Declared = None  # of a placeholder


def read_nodes(path: Path) -> dict[str, TensorFlowNode]:
    """A graph's nodes, by name.

    Raises:
        ValueError: The file is damaged. The message says how.
    """
    stored = _fields(read_within(path, MAX_FILE_BYTES))[_NODES]
    if len(stored) > MAX_LAYERS:
        raise too_many_layers()
    nodes = {}
    for node in map(_fields, stored):
        name, op = (b"".join(node[number]).decode() for number in (_NAME, _OP))
        if not name or not op or name in nodes:
            raise ValueError("a node has no operation, or no name of its own")
        inputs = [text.decode() for text in node[_INPUTS]]
        sources = tuple(text.partition(":")[0] for text in inputs if not text.startswith("^"))
        nodes[name] = TensorFlowNode(
            op, sources, _declared_shape(node) if op == "Placeholder" else None
        )
    for name, each in nodes.items():
        if absent := [source for source in each.sources if source not in nodes]:
            raise ValueError(f"node '{name}' reads '{absent[0]}', which nothing makes")
    return nodes


def _fields(message: bytes) -> dict[int, list[Any]]:
    """By number, since the message types come only with TensorFlow."""
    fields = defaultdict(list)
    try:
        parsed = Empty.FromString(message)
    except DecodeError:
        raise ValueError("it is not a whole Protobuf message") from None
    for field in UnknownFieldSet(parsed):
        fields[field.field_number].append(field.data)
    return fields


def _declared_shape(placeholder: dict[int, list[Any]]) -> Declared:
    for attr in map(_fields, placeholder[_ATTRS]):
        if attr[_KEY] == [b"shape"]:
            shape = _fields(b"".join(_fields(attr[_VALUE][0])[_SHAPE]))
            sizes = [sum(_fields(dimension)[_SIZE]) for dimension in shape[_DIMENSIONS]]
            # A free size is -1, which reads as a huge number.
            return None if any(shape[_UNKNOWN_RANK]) else [n if n < 2**63 else "" for n in sizes]
    return None
