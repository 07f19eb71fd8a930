"""Writes a graph in LiteRT's form as a .tflite file, without TensorFlow.

A flatbuffer's offsets may point anywhere behind them. So the weights lie past the end of what is
written here, and the device appends them.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

from latpred.errors import ModelError, cause_of
from latpred.formats.tflite.builtins import CUSTOM, DETECTION, Builtin, builtin_for
from latpred.formats.written import Noise, WrittenModel, noise_for
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.precision import EIGHT_BIT
from latpred.graph.structure import Graph, Layer, Tensor

_SCHEMA_VERSION = 3
_ALIGNMENT = 16
_MOST_BYTES = 2**31 - 2**24
_DTYPES = ("float32", "int32", "int64", "bool", "complex64", "float16", "int16", *EIGHT_BIT)
_INDEX_TYPES = ("int32", "int64", "bool")
_WITH_WEIGHTS = ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
# Softmax and Sigmoid must have this grid, and layers that only move data must keep theirs.
_SCALE, _ZERO_POINTS = 2**-8, {"int8": -128, "uint8": 0}
_WIDE_SCALE = 2**-15  # of 16-bit activations, whose zero point is 0
_WEIGHT_SCALE = 2**-10


def write_tflite(graph: Graph) -> WrittenModel:
    """Each appended vector is 12 bytes of padding, its length, and values padded to 16 bytes."""
    if graph.weight_bytes > _MOST_BYTES:
        raise ModelError("its weights are past a TFLite file's limit of 2 GB")
    return _Writer().write(graph)


class _Writer:
    def __init__(self) -> None:
        self._b = flatbuffers.Builder(4096)
        self._b.Prep(_ALIGNMENT, 0)  # so that the appended vectors are aligned too
        self._buffers = [self._table("Buffer", {})]  # the schema keeps the first one empty
        self._tensors: list[int] = []
        self._indices: dict[Tensor, int] = {}
        self._codes: dict[tuple[str, int], int] = {}
        self._appended: list[Noise] = []
        self._appended_bytes = 0

    def write(self, graph: Graph) -> WrittenModel:
        inputs = self._integers([self._index(tensor) for tensor in graph.inputs])
        operators = self._tables([self._operator(layer) for layer in graph.layers])
        outputs = self._integers([self._index(t) for t in graph.outputs if not t.constant])
        parts = {"Inputs": inputs, "Outputs": outputs, "Operators": operators}
        subgraph = self._table("SubGraph", {**parts, "Tensors": self._tables(self._tensors)})
        model = {
            "Version": _SCHEMA_VERSION,
            "OperatorCodes": self._tables([self._operator_code(*key) for key in self._codes]),
            "Subgraphs": self._tables([subgraph]),
            "Buffers": self._tables(self._buffers),
        }
        self._b.Finish(self._table("Model", model), file_identifier=b"TFL3")
        return WrittenModel(bytes(self._b.Output()), appended=self._appended)

    def _table(self, name: str, fields: Mapping[str, Any]) -> int:
        getattr(tflite, f"{name}Start")(self._b)
        for field, value in fields.items():
            getattr(tflite, f"{name}Add{field}")(self._b, value)
        return int(self._b.EndObject())

    def _vector(self, data: bytes, count: int, alignment: int = 4) -> int:
        self._b.StartVector(len(data) // max(count, 1), count, alignment)
        self._b.head -= len(data)
        self._b.Bytes[self._b.head : self._b.head + len(data)] = data
        return int(self._b.EndVector())

    def _integers(self, values: Sequence[int]) -> int:
        return self._vector(struct.pack(f"<{len(values)}i", *values), len(values))

    def _tables(self, offsets: Sequence[int]) -> int:
        self._b.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._b.PrependUOffsetTRelative(offset)
        return int(self._b.EndVector())

    def _operator_code(self, name: str, version: int) -> int:
        is_custom = name.startswith(CUSTOM)
        code = getattr(tflite.BuiltinOperator, "CUSTOM" if is_custom else name)
        fields = {"DeprecatedBuiltinCode": min(code, 127), "BuiltinCode": code, "Version": version}
        if is_custom:
            fields["CustomCode"] = self._b.CreateString(name.removeprefix(CUSTOM))
        return self._table("OperatorCode", fields)

    def _operator(self, layer: Layer) -> int:
        try:
            builtin = builtin_for(layer)
        except (ValueError, UnknownShapeError) as error:
            cause = cause_of(error, "its shape depends on its data, or TFLite lacks its form")
            raise ModelError(f"layer '{layer.name}' ({layer.op}) is not written: {cause}") from None
        for state in builtin.states:
            self._index(state, fields={"IsVariable": True})
        inputs = [self._input(tensor, layer, builtin) for tensor in builtin.inputs]
        fields = {
            "OpcodeIndex": self._codes.setdefault(
                (builtin.code, builtin.version), len(self._codes)
            ),
            "Inputs": self._integers(inputs),
            "Outputs": self._integers([self._index(tensor) for tensor in layer.outputs]),
        }
        if builtin.code.startswith(CUSTOM):
            fields["CustomOptions"] = self._b.CreateByteVector(flexbuffers.Dumps(builtin.fields))
        elif builtin.options:
            fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, builtin.options)
            fields["BuiltinOptions"] = self._table(builtin.options, builtin.fields)
        return self._table("Operator", fields)

    def _input(self, tensor: Tensor | None, layer: Layer, builtin: Builtin) -> int:
        if tensor is None:
            return -1
        if tensor in self._indices or not tensor.constant:
            return self._index(tensor)
        if tensor.value is None and tensor.dtype in _INDEX_TYPES:  # 0 is always a valid index
            data = self._append(Noise(mean=0, deviation=0, size_bytes=tensor.size_bytes))
        elif tensor.value is None and builtin.code == DETECTION:  # an anchor's size is positive
            data = self._append(Noise(mean=0.5, deviation=2**-4, size_bytes=tensor.size_bytes))
        elif tensor.value is None:
            original = next(t for t in layer.weights if t.name == tensor.name)
            data = self._append({**noise_for(original, layer), "size_bytes": tensor.size_bytes})
        else:
            values = np.asarray(tensor.value, tensor.dtype).tobytes()
            data = self._vector(values, len(values), _ALIGNMENT)
        self._buffers.append(self._table("Buffer", {"Data": data}))
        fields = {"Buffer": len(self._buffers) - 1}
        if builtin.code in _WITH_WEIGHTS and tensor is not builtin.inputs[0]:
            fields |= self._weight_grid(tensor, builtin.code, layer.input(1).dtype == "int8")
        return self._index(tensor, fields)

    def _weight_grid(self, tensor: Tensor, code: str, is_signed: bool) -> dict[str, int]:
        """Signed convolutions have a scale for each channel, as the converter gives them."""
        if tensor.dtype not in (*EIGHT_BIT, "int32", "int64"):
            return {}
        scale = _WEIGHT_SCALE * {"int32": _SCALE, "int64": _WIDE_SCALE}.get(tensor.dtype, 1)
        axis = 3 if code == "DEPTHWISE_CONV_2D" and len(tensor.shape) == 4 else 0
        by_channel = code.endswith("CONV_2D") and is_signed
        count = tensor.shape[axis] if by_channel else 1
        return self._grid(scale, 128 * (tensor.dtype == "uint8"), count, axis * by_channel)

    def _grid(self, scale: float, zero_point: int, count: int = 1, axis: int = 0) -> dict[str, int]:
        fields = {
            "Scale": self._vector(np.full(count, scale, "<f4").tobytes(), count),
            "ZeroPoint": self._vector(np.full(count, zero_point, "<i8").tobytes(), count, 8),
            "QuantizedDimension": axis,
        }
        return {"Quantization": self._table("QuantizationParameters", fields)}

    def _append(self, noise: Noise) -> int:
        """The builder counts offsets back from its end, so one past the end is negative."""
        length_at = self._appended_bytes + _ALIGNMENT - 4
        self._appended.append(noise)
        self._appended_bytes += _ALIGNMENT + noise["size_bytes"] + -noise["size_bytes"] % _ALIGNMENT
        return -length_at

    def _index(self, tensor: Tensor, fields: Mapping[str, int] | None = None) -> int:
        if tensor not in self._indices:
            if tensor.dtype not in _DTYPES:
                raise ModelError(f"the tensor '{tensor.name}' is {tensor.dtype}, not float32")
            fields = {
                "Shape": self._integers(tensor.shape),
                "Type": getattr(tflite.TensorType, tensor.dtype.upper()),
                **(fields or {}),
            }
            if tensor.dtype in EIGHT_BIT and "Quantization" not in fields:
                fields |= self._grid(_SCALE, _ZERO_POINTS[tensor.dtype])
            if tensor.dtype == "int16":
                fields |= self._grid(_WIDE_SCALE, 0)
            if not tensor.constant:
                fields["Name"] = self._b.CreateString(tensor.name)
            self._indices[tensor] = len(self._tensors)
            self._tensors.append(self._table("Tensor", fields))
        return self._indices[tensor]
