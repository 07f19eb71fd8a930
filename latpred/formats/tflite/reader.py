"""Reads a .tflite file into a graph in LiteRT's form. It needs no runtime, and reads no weights."""

import mmap
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.formats.tflite.operators import Call, translate
from latpred.graph.assembler import (
    MAX_LAYERS,
    MAX_RANK,
    MAX_VALUE_ELEMENTS,
    Assembler,
    Typed,
    check_shape,
    too_many_layers,
)
from latpred.graph.structure import Dialect, Graph, Layer, Shape, Tensor

_MOST_OPERANDS = 10 * MAX_LAYERS
_LONGEST_NAME = 4096
_BUILTIN_CODE_SLOT = 10
_NUMERIC = ("float32", "float16", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
WITH_BODIES = ("IF", "WHILE", "STABLEHLO_WHILE", "STABLEHLO_COMPOSITE")
_DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if type(code) is int}


_CODES, _OPTIONS, _DTYPES = map(
    _names, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.TensorType)
)


def read_tflite_file(path: Path, options: InputOptions) -> Graph:
    """The graph of a TFLite file, read without loading its weights."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    with reading_tflite():
        return TfliteReader(data, options).read(path.stem)


@contextmanager
def reading_tflite() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ModelError(
            f"The TFLite file is truncated or damaged ({error}). Convert or download it again."
        ) from None


def builtin_code(entry: Any) -> int:
    """The schema has an old and a new field, and the runtime takes the larger."""
    return int(max(entry.BuiltinCode(), entry._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags)))


class TfliteReader:
    def __init__(self, data: mmap.mmap | bytes, options: InputOptions) -> None:
        """Open the file's first subgraph."""
        self._data, self._model, self._options = data, tflite.Model.GetRootAs(data), options
        if not self._model.SubgraphsLength():
            raise ValueError("it has no graph")
        self._graph = self._model.Subgraphs(0)
        self._assembler = Assembler(Dialect.LITERT)
        self.tensors: dict[int, Tensor] = {}
        self._names: set[str] = set()
        self._operands = 0
        self._resized = False

    def read(self, name: str) -> Graph:
        """The subgraph as a graph in LiteRT's dialect."""
        if self._graph.OperatorsLength() > MAX_LAYERS:
            raise too_many_layers()
        self._add_inputs()
        for index in range(self._graph.OperatorsLength()):
            self._add_operator(self._graph.Operators(index))
        outputs = [self._operand(index) for index in self._indices(self._graph.OutputsAsNumpy())]
        if not outputs:
            raise ModelError("The model has no outputs. Convert it again.")
        return self._assembler.finish(name, outputs)

    def _indices(self, vector: Any) -> list[int]:
        if not isinstance(vector, np.ndarray):  # an absent vector is read as 0
            return []
        self._operands += len(vector)
        if self._operands > _MOST_OPERANDS:
            raise ValueError(f"it is past the limit of {_MOST_OPERANDS} operands")
        return list(vector.tolist())

    def _stored(self, index: int) -> Any:
        if not 0 <= index < self._graph.TensorsLength():
            raise ValueError(f"tensor {index} does not exist")
        return self._graph.Tensors(index)

    def _new_name(self, index: int) -> str:
        """Names in a file may be missing or repeated."""
        text = (self._stored(index).Name() or b"")[:_LONGEST_NAME].decode(errors="replace")
        name = text if text and text not in self._names else f"{text}#{index}"
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name

    def _declared(self, index: int) -> Typed:
        stored = self._stored(index)
        shape = tuple(stored.Shape(axis) for axis in range(min(stored.ShapeLength(), MAX_RANK + 1)))
        check_shape(shape, f"Tensor {index}")
        return shape, _DTYPES.get(stored.Type(), "uint8").lower()

    def _add_inputs(self) -> None:
        indices = {self._new_name(i): i for i in self._indices(self._graph.InputsAsNumpy())}
        declared = {name: self._signature(index) for name, index in indices.items()}
        shapes = self._options.shapes_of(declared, self._assembler.assumptions)
        for name, index in indices.items():
            stored_shape, dtype = self._declared(index)
            self._resized |= shapes[name] != stored_shape
            self.tensors[index] = self._assembler.add_input(
                name, shapes[name], dtype, self._options.values.get(name)
            )

    def _signature(self, index: int) -> list[int | str]:
        stored, shape = self._stored(index), self._declared(index)[0]
        if stored.ShapeSignatureLength() != len(shape):
            return list(shape)
        return ["" if stored.ShapeSignature(i) < 0 else n for i, n in enumerate(shape)]

    def _operand(self, index: int) -> Tensor:
        """One that nothing has made is a weight, or the state of a recurrent layer."""
        if index not in self.tensors:
            shape, dtype = self._declared(index)
            value = self._value(self._stored(index), shape, dtype)
            self.tensors[index] = Tensor(self._new_name(index), shape, dtype, True, value)
        return self.tensors[index]

    def _value(self, stored: Any, shape: Shape, dtype: str) -> Any:
        if stored.Buffer() >= self._model.BuffersLength():
            raise ValueError(f"buffer {stored.Buffer()} does not exist")
        buffer = self._model.Buffers(stored.Buffer())
        if buffer.Offset() > 1:  # the weights of a large model lie behind the flatbuffer
            data = np.frombuffer(self._data, np.uint8, buffer.Size(), buffer.Offset())
        else:
            data = buffer.DataAsNumpy() if buffer.DataLength() else np.zeros(0, np.uint8)
        if not len(data) and 0 not in shape and not stored.IsVariable():
            raise ValueError("a tensor is read before anything makes it")
        small = dtype in _NUMERIC and prod(shape) <= MAX_VALUE_ELEMENTS
        if not small or len(data) != prod(shape) * np.dtype(dtype).itemsize:
            return None
        return data.copy().view(dtype).reshape(shape)

    def code_of(self, operator: Any) -> str:
        """The operator's name in the schema, or its custom name."""
        if operator.OpcodeIndex() >= self._model.OperatorCodesLength():
            raise ValueError("an operator has no code")
        entry = self._model.OperatorCodes(operator.OpcodeIndex())
        code = builtin_code(entry)
        if code == tflite.BuiltinOperator.CUSTOM:
            return f"custom {(entry.CustomCode() or b'')[:100].decode(errors='replace')}"
        return _CODES.get(code, f"builtin {code}")

    def _add_operator(self, operator: Any) -> None:
        reads, writes = map(self._indices, (operator.InputsAsNumpy(), operator.OutputsAsNumpy()))
        code, inputs = (
            self.code_of(operator),
            [self._operand(i) if i >= 0 else None for i in reads],
        )
        if not writes:  # it only sets a variable
            return
        if not self.tensors.keys().isdisjoint(writes):
            raise ValueError("a tensor is made twice")
        names, declared = list(map(self._new_name, writes)), list(map(self._declared, writes))
        op, operands, attrs = translate(Call(code, inputs, declared[0][1], _options_of(operator)))
        if code in WITH_BODIES:
            self._assembler.warnings.append(
                f"The layers inside '{names[0]}' ({code}) are not counted, so the true time may "
                "be far above the prediction and its interval."
            )

        def as_declared(layer: Layer) -> list[Typed]:
            if self._resized and layer.activations:
                self._assembler.warnings.append(
                    f"The output shape of layer '{layer.name}' ({code}) cannot be worked out for "
                    f"this input, and is taken as {list(declared[0][0])}."
                )
            return declared

        made = self._assembler.add_layer(names[0], op, operands, names, attrs, as_declared)
        self.tensors.update(zip(writes, made, strict=True))


def _options_of(operator: Any) -> Any:
    table, kind = operator.BuiltinOptions(), _OPTIONS.get(operator.BuiltinOptionsType(), "NONE")
    if table is None or kind == "NONE":
        return None
    options = getattr(tflite, kind)()
    options.Init(table.Bytes, table.Pos)
    return options
