"""The stages of a TFLite model. As in `writer`, their weights lie behind the flatbuffer."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import flatbuffers
import tflite

from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import AddedOperator, FileOperator, Part
from latpred.formats.tflite.added import as_builtins
from latpred.formats.tflite.control_flow import bodies_of
from latpred.formats.tflite.reader import TfliteReader
from latpred.formats.tflite.stored import (
    StoredModel,
    attributes_of,
    builtin_code,
    listed,
    reading_tflite,
)
from latpred.formats.tflite.tables import TableCopier
from latpred.graph.structure import Tensor

_ALIGNMENT = 16
_SPARE_BYTES = 128  # vector code reads a little past the end of its data
_OWN_PIECE_BYTES = 4096
_MOST_BYTES = 2**31 - 2**24
_WITH_STATE = ("VAR_HANDLE", "CALL_ONCE", "HASHTABLE")


class TfliteFile:
    suffix = ".tflite"
    why_no_boundaries: str | None = None

    def __init__(self, data: bytes, options: InputOptions, folder: Path) -> None:
        """Read a file that is to be cut."""
        with reading_tflite():
            self.stored = StoredModel(data, folder)
            reader = TfliteReader(self.stored, options)
            self.graph = reader.read("model")
            self.model = self.stored.model
            self.main = self.stored.subgraph(reader.signature.subgraph)
            self.operators = [self.main.Operators(i) for i in range(self.main.OperatorsLength())]
            self.codes = [self.stored.code_of(operator) for operator in self.operators]
        if stateful := next((code for code in self.codes if code in _WITH_STATE), None):
            raise ModelError(
                f"The model keeps state between runs ({stateful}), which stages cannot share or "
                "replay. Convert it with its state as inputs and outputs."
            )
        self.names = {index: tensor.name for index, tensor in reader.tensors.items()}
        self.tensors = {tensor.name: tensor for tensor in reader.tensors.values()}
        self.outputs = [tensor.name for tensor in self.graph.outputs]
        self.steps = [
            FileOperator(self._named(x.InputsAsNumpy()), self._named(x.OutputsAsNumpy()))
            for x in self.operators
        ]

    def write(self, part: Part) -> list[bytes]:
        """One stage as a TFLite file, in pieces to be joined."""
        with reading_tflite():
            return _StageWriter(self, part).write()

    def _named(self, indices: Any) -> tuple[str, ...]:
        return tuple(self.names[index] for index in listed(indices) if index >= 0)


class _StageWriter:
    def __init__(self, file: TfliteFile, part: Part) -> None:
        self._file, self._part = file, part
        self._b = flatbuffers.Builder(4096)
        self._b.Prep(_ALIGNMENT, 0)
        self._copier = TableCopier(self._b)
        self._buffers = [self._copier.new("Buffer")]  # the schema keeps the first one empty
        self._buffer_numbers: dict[tuple[int, int], int] = {}
        # The file's own are known by their index there, and added ones by their name.
        self._tensor_numbers: dict[int | str, int] = {}
        self._code_numbers: dict[int | str, int] = {}
        self._index_of = {name: index for index, name in file.names.items()}
        self._added = part.added_tensors()
        self._received = {*part.inputs, *(x.output.name for x in part.before)}
        self._appended: list[bytes] = []
        self._appended_bytes = 0

    def write(self) -> list[bytes]:
        file, part, copier = self._file, self._part, self._copier
        graph = {
            "Inputs": self._numbered(part.inputs),
            "Operators": copier.tables(
                [
                    *map(self._added_operator, as_builtins(part.before)),
                    *(self._operator(file.operators[i]) for i in part.steps),
                    *map(self._added_operator, as_builtins(part.after)),
                ]
            ),
            "Outputs": self._numbered(part.outputs),
            "Tensors": copier.tables(list(map(self._tensor, self._tensor_numbers))),
        }
        graphs = [copier.new("SubGraph", **graph)]
        called = self._called([file.operators[index] for index in part.steps])
        for number in range(1, max(called, default=0) + 1):  # each keeps its number
            graphs.append(
                self._body(file.model.Subgraphs(number)) if number in called else self._empty()
            )
        codes = list(map(self._code, self._code_numbers))
        model = copier.new(
            "Model",
            Version=file.model.Version(),
            OperatorCodes=copier.tables(codes),
            Subgraphs=copier.tables(graphs),
            Buffers=copier.tables(self._buffers),
        )
        self._b.Finish(model, file_identifier=b"TFL3")
        return [bytes(self._b.Output()), *self._appended, bytes(_SPARE_BYTES)]

    def _numbered(self, names: Iterable[str]) -> int:
        return self._renumbered([self._index_of.get(name, name) for name in names])

    def _renumbered(self, keys: Iterable[int | str]) -> int:
        numbers = self._tensor_numbers
        return self._copier.numbers(
            [
                -1 if isinstance(x, int) and x < 0 else numbers.setdefault(x, len(numbers))
                for x in keys
            ]
        )

    def _code(self, key: int | str) -> int:
        if isinstance(key, int):
            entry = self._file.model.OperatorCodes(key)
            return self._copier.copy(entry, BuiltinCode=builtin_code(entry))
        code = getattr(tflite.BuiltinOperator, key)
        return self._copier.new("OperatorCode", DeprecatedBuiltinCode=code, BuiltinCode=code)

    def _added_operator(self, added: AddedOperator) -> int:
        self._added[added.output.name] = added.output
        fields = {
            "OpcodeIndex": self._code_numbers.setdefault(added.op, len(self._code_numbers)),
            "Inputs": self._numbered(x.name for x in added.inputs),
            "Outputs": self._numbered([added.output.name]),
        }
        if added.op.startswith("REDUCE"):
            fields["BuiltinOptionsType"] = tflite.BuiltinOptions.ReducerOptions
            fields["BuiltinOptions"] = self._copier.new("ReducerOptions", KeepDims=True)
        return self._copier.new("Operator", **fields)

    def _added_tensor(self, tensor: Tensor) -> int:
        dtype = "int32" if tensor.dtype == "int64" else tensor.dtype  # of axes and shapes
        data = None if tensor.value is None else tensor.value.astype(dtype).tobytes()
        return self._copier.new(
            "Tensor",
            Name=self._b.CreateString(tensor.name),
            Shape=self._copier.numbers(tensor.shape),
            Type=getattr(tflite.TensorType, dtype.upper()),
            Buffer=self._new_buffer(data) if data else 0,
        )

    def _copy(self, operator: Any, **changed: int) -> int:
        code = self._code_numbers.setdefault(operator.OpcodeIndex(), len(self._code_numbers))
        if (offset := operator.LargeCustomOptionsOffset()) > 1:
            options = self._file.stored.stretch(offset, operator.LargeCustomOptionsSize())
            changed["CustomOptions"] = self._copier.numbers(options, None)
        outside = {"LargeCustomOptionsOffset": None, "LargeCustomOptionsSize": None}
        return self._copier.copy(operator, OpcodeIndex=code, **outside, **changed)

    def _operator(self, operator: Any) -> int:
        operands = {
            field: self._renumbered(indices)
            for field in ("Inputs", "Outputs", "Intermediates")
            if (indices := listed(getattr(operator, f"{field}AsNumpy")()))
        }
        return self._copy(operator, **operands)

    def _tensor(self, index: int | str) -> int:
        if isinstance(index, str):
            return self._added_tensor(self._added[index])
        stored, name = self._file.main.Tensors(index), self._file.names.get(index)
        if name is None:
            return self._copier.copy(stored, Buffer=self._buffer_of(stored))
        tensor, changed = self._file.tensors[name], {"Name": self._b.CreateString(name)}
        if name in self._received or name in self._part.literals:
            changed |= {"Shape": self._copier.numbers(tensor.shape), "ShapeSignature": None}
        if name in self._part.literals and tensor.value is not None:
            return self._copier.copy(
                stored, Buffer=self._new_buffer(tensor.value.tobytes()), **changed
            )
        return self._copier.copy(stored, Buffer=self._buffer_of(stored), **changed)

    def _called(self, operators: list[Any]) -> set[int]:
        called: set[int] = set()
        while operators:
            for number in set(bodies_of(attributes_of(operators.pop(), ""))) - called:
                called.add(number)
                graph = self._file.stored.subgraph(number)
                operators += map(graph.Operators, range(graph.OperatorsLength()))
        return called

    def _empty(self) -> int:
        fields = ("Tensors", "Inputs", "Outputs", "Operators")
        return self._copier.new("SubGraph", **dict.fromkeys(fields, self._copier.tables([])))

    def _body(self, graph: Any) -> int:
        copier = self._copier
        tensors = map(graph.Tensors, range(graph.TensorsLength()))
        operators = map(graph.Operators, range(graph.OperatorsLength()))
        return copier.copy(
            graph,
            Tensors=copier.tables([copier.copy(x, Buffer=self._buffer_of(x)) for x in tensors]),
            Operators=copier.tables(list(map(self._copy, operators))),
        )

    def _buffer_of(self, stored: Any) -> int:
        file = self._file.stored
        if (key := (stored.Buffer(), file.external_id(stored))) not in self._buffer_numbers:
            data = file.bytes_of(stored).tobytes()
            self._buffer_numbers[key] = self._new_buffer(data) if data else 0
        return self._buffer_numbers[key]

    def _new_buffer(self, data: bytes) -> int:
        if len(data) < _OWN_PIECE_BYTES:
            self._b.Prep(_ALIGNMENT, len(data))
            vector = self._b.CreateByteVector(data)
        else:
            vector = -(self._appended_bytes + _ALIGNMENT - 4)  # offsets count back from the end
            length = struct.pack("<12xI", len(data))
            self._appended.append(b"".join((length, data, bytes(-len(data) % _ALIGNMENT))))
            self._appended_bytes += len(self._appended[-1])
            if self._appended_bytes > _MOST_BYTES:
                raise ModelError(
                    "A stage would be past a TFLite file's limit of 2 GB. Give its host "
                    "memory_mb = 2000, and plan again."
                )
        self._buffers.append(self._copier.new("Buffer", Data=vector))
        return len(self._buffers) - 1
