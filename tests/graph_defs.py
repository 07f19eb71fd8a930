"""Frozen TensorFlow graphs for tests, in Protobuf's wire format."""

import numpy as np

from latpred.protobuf import VARINT, encode_varint, field_head

_TYPES = {"float32": 1, "int32": 3}


def field(number, content):
    if isinstance(content, int):
        return encode_varint(number << 3 | VARINT) + encode_varint(content)
    data = content.encode() if isinstance(content, str) else content
    return field_head(number, len(data)) + data


def _shape(sizes):
    return b"".join(field(2, field(1, size)) for size in sizes)


def _attribute(value):
    if isinstance(value, str):
        return field(2, value)
    if isinstance(value, list):
        return field(1, b"".join(field(3, number) for number in value))
    return value


def node(name, op, *inputs, **attrs):
    entries = (field(5, field(1, k) + field(2, _attribute(v))) for k, v in attrs.items())
    sources = (field(3, source) for source in inputs)
    return field(1, b"".join((field(1, name), field(2, op), *sources, *entries)))


def placeholder(name, shape, dtype="float32"):
    return node(name, "Placeholder", dtype=field(6, _TYPES[dtype]), shape=field(7, _shape(shape)))


def constant(name, array):
    code = _TYPES[array.dtype.name]
    tensor = field(1, code) + field(2, _shape(array.shape)) + field(4, array.tobytes())
    return node(name, "Const", dtype=field(6, code), value=field(8, tensor))


def weight(name, *shape):
    return constant(name, np.random.default_rng(0).uniform(0.1, 1, shape).astype(np.float32))
