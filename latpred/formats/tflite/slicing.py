"""The stages of a TFLite model. As in `tflite_writer`, their weights lie behind the flatbuffer."""

import struct
from typing import Any

import flatbuffers
import numpy as np
import tflite

from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import FileOperator, Part
from latpred.formats.tflite.reader import WITH_BODIES, TfliteReader, builtin_code, reading_tflite
from latpred.formats.tflite.tables import TableCopier

_ALIGNMENT = 16
_SPARE_BYTES = 128  # vector code reads a little past the end of its data
_OWN_PIECE_BYTES = 4096
_MOST_BYTES = 2**31 - 2**24
_WITH_STATE = ("VAR_HANDLE", "CALL_ONCE", "HASHTABLE")


class TfliteFile:
    suffix = ".tflite"

    def __init__(self, data: bytes, options: InputOptions) -> None:
        """Read a file that is to be cut."""
        with reading_tflite():
            reader = TfliteReader(data, options)
            self.graph = reader.read("model")
            self.data, self.model = data, tflite.Model.GetRootAs(data)
            self.main = self.model.Subgraphs(0)
            self.operators = [self.main.Operators(i) for i in range(self.main.OperatorsLength())]
            self.codes = [reader.code_of(operator) for operator in self.operators]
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
        return tuple(self.names[index] for index in _listed(indices) if index >= 0)


def _listed(vector: Any) -> list[int]:
    return list(vector.tolist()) if isinstance(vector, np.ndarray) else []  # an absent one is 0


class _StageWriter:
    def __init__(self, file: TfliteFile, part: Part) -> None:
        self._file, self._part = file, part
        self._b = flatbuffers.Builder(4096)
        self._b.Prep(_ALIGNMENT, 0)
        self._copier = TableCopier(self._b)
        self._buffers = [self._copier.new("Buffer")]  # the schema keeps the first one empty
        self._buffer_numbers: dict[int, int] = {}
        self._tensor_numbers: dict[int, int] = {}
        self._code_numbers: dict[int, int] = {}
        self._appended: list[bytes] = []
        self._appended_bytes = 0

    def write(self) -> list[bytes]:
        file, part, copier = self._file, self._part, self._copier
        index_of = {name: index for index, name in file.names.items()}
        graph = {
            "Inputs": self._renumbered([index_of[name] for name in part.inputs]),
            "Operators": copier.tables([self._operator(file.operators[i]) for i in part.steps]),
            "Outputs": self._renumbered([index_of[name] for name in part.outputs]),
            "Tensors": copier.tables(list(map(self._tensor, self._tensor_numbers))),
        }
        graphs = [copier.new("SubGraph", **graph)]
        if any(file.codes[index] in WITH_BODIES for index in part.steps):
            bodies = map(file.model.Subgraphs, range(1, file.model.SubgraphsLength()))
            graphs += map(self._body, bodies)
        entries = map(file.model.OperatorCodes, self._code_numbers)
        codes = [copier.copy(entry, BuiltinCode=builtin_code(entry)) for entry in entries]
        model = copier.new(
            "Model",
            Version=file.model.Version(),
            OperatorCodes=copier.tables(codes),
            Subgraphs=copier.tables(graphs),
            Buffers=copier.tables(self._buffers),
        )
        self._b.Finish(model, file_identifier=b"TFL3")
        return [bytes(self._b.Output()), *self._appended, bytes(_SPARE_BYTES)]

    def _renumbered(self, indices: list[int]) -> int:
        numbers = self._tensor_numbers
        return self._copier.numbers(
            [numbers.setdefault(index, len(numbers)) if index >= 0 else -1 for index in indices]
        )

    def _code_number(self, operator: Any) -> int:
        if operator.LargeCustomOptionsOffset() > 1:
            raise ModelError(
                "An operator keeps its options outside the flatbuffer. It cannot be cut."
            )
        return self._code_numbers.setdefault(operator.OpcodeIndex(), len(self._code_numbers))

    def _operator(self, operator: Any) -> int:
        operands = {
            field: self._renumbered(indices)
            for field in ("Inputs", "Outputs", "Intermediates")
            if (indices := _listed(getattr(operator, f"{field}AsNumpy")()))
        }
        return self._copier.copy(operator, OpcodeIndex=self._code_number(operator), **operands)

    def _tensor(self, index: int) -> int:
        stored, name = self._file.main.Tensors(index), self._file.names.get(index)
        if name is None:
            return self._copier.copy(stored, Buffer=self._buffer_of(stored))
        tensor, changed = self._file.tensors[name], {"Name": self._b.CreateString(name)}
        if name in self._part.inputs or name in self._part.literals:
            changed |= {"Shape": self._copier.numbers(tensor.shape), "ShapeSignature": None}
        if name in self._part.literals and tensor.value is not None:
            return self._copier.copy(
                stored, Buffer=self._new_buffer(tensor.value.tobytes()), **changed
            )
        return self._copier.copy(stored, Buffer=self._buffer_of(stored), **changed)

    def _body(self, graph: Any) -> int:
        copier = self._copier
        tensors = map(graph.Tensors, range(graph.TensorsLength()))
        operators = map(graph.Operators, range(graph.OperatorsLength()))
        return copier.copy(
            graph,
            Tensors=copier.tables([copier.copy(x, Buffer=self._buffer_of(x)) for x in tensors]),
            Operators=copier.tables(
                [copier.copy(x, OpcodeIndex=self._code_number(x)) for x in operators]
            ),
        )

    def _buffer_of(self, stored: Any) -> int:
        if (index := stored.Buffer()) not in self._buffer_numbers:
            buffer = self._file.model.Buffers(index)
            if buffer.Offset() > 1:
                data = self._file.data[buffer.Offset() : buffer.Offset() + buffer.Size()]
            else:
                data = buffer.DataAsNumpy().tobytes() if buffer.DataLength() else b""
            self._buffer_numbers[index] = self._new_buffer(data) if data else 0
        return self._buffer_numbers[index]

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
