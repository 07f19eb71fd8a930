"""Reads a .tflite file into a graph in LiteRT's form. It needs no runtime, and reads no weights."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from latpred.errors import ModelError
from latpred.formats.options import InputOptions
from latpred.formats.tflite import signatures
from latpred.formats.tflite.builtins import CUSTOM, OWN_NAME
from latpred.formats.tflite.control_flow import CALLERS, Caller
from latpred.formats.tflite.operators import OperatorCall, literal, translate
from latpred.formats.tflite.stored import (
    StoredModel,
    attributes_of,
    declared,
    free_dimensions,
    listed,
    open_stored,
    options_of,
    reading_tflite,
)
from latpred.graph.assembler import (
    MALFORMED_MODEL_ERRORS,
    MAX_LAYERS,
    MAX_VALUE_ELEMENTS,
    Assembler,
    Typed,
    too_many_layers,
)
from latpred.graph.operators import OPERATORS, operator_of
from latpred.graph.structure import Dialect, Graph, Layer, MalformedLayerError, Shape, Tensor

_MOST_OPERANDS = 10 * MAX_LAYERS
_LONGEST_NAME = 4096
_DEEPEST = 16
_NUMERIC = ("float32", "float16", "float64", "int8", "int16", "int32", "int64", "uint8", "bool")
_CAPPED = ("NON_MAX_SUPPRESSION", f"{CUSTOM}TFLite_Detection")
_EDGE_TPU = (
    "This file is compiled for a Coral Edge TPU. Its layers are inside one closed operator, which "
    "latpred cannot read and a CPU cannot run. Predict the file from before edgetpu_compiler."
)


def read_tflite_file(path: Path, options: InputOptions) -> Graph:
    """The graph of one signature of a TFLite file, read without loading its weights."""
    with reading_tflite():
        return TfliteReader(open_stored(path), options).read(path.stem)


def holds_its_weights(path: Path) -> bool:
    """LiteRT's interpreter opens no file whose weights are in another."""
    with reading_tflite():
        return not open_stored(path).external


@dataclass
class _Scope:
    """One run of one of the file's graphs."""

    number: int
    graph: Any
    prefix: str = ""
    depth: int = 0
    tensors: dict[int, Tensor] = field(default_factory=dict)
    _tables: dict[int, Any] = field(default_factory=dict)

    def stored(self, index: int) -> Any:
        if index not in self._tables:
            if not 0 <= index < self.graph.TensorsLength():
                raise MalformedLayerError(f"tensor {index} does not exist")
            self._tables[index] = self.graph.Tensors(index)
        return self._tables[index]


class TfliteReader:
    def __init__(self, file: StoredModel, options: InputOptions) -> None:
        """Open the graph of the signature that the options name."""
        self._file, self._options = file, options
        self._assembler = Assembler(Dialect.LITERT)
        every = signatures.signatures_of(file)
        self.signature = signatures.choose(every, options.signature)
        self._assembler.assumptions += signatures.about_others(every, self.signature)
        self._main = _Scope(self.signature.subgraph, file.subgraph(self.signature.subgraph))
        self.tensors = self._main.tensors
        self._weights: dict[tuple[int, int], Tensor] = {}
        self._names: set[str] = set()
        self._operands = 0
        self._resized = False
        self._guessed: list[str] = []
        self._capped: list[str] = []
        self._cautions: tuple[str, ...] = ()

    def read(self, name: str) -> Graph:
        """The subgraph as a graph in LiteRT's dialect."""
        self._add_inputs()
        outputs = self._add_operators(self._main)
        if self._main.number:  # the runtime gives them in no order but that of their numbers
            outputs = [self._operand(self._main, index) for index in self.signature.outputs]
        if not outputs:
            raise ModelError("The model has no outputs. Convert it again.")
        if self._guessed:
            self._assembler.warnings.append(
                f"The output shape of {_some(self._guessed)} cannot be worked out, and is taken "
                "from the file."
            )
        if self._capped:
            self._assembler.assumptions.append(
                f"Data decides how many boxes {_some(self._capped)} keeps. The cap is counted."
            )
        return replace(self._assembler.finish(name, outputs), cautions=self._cautions)

    def _indices(self, vector: Any) -> list[int]:
        indices = listed(vector)
        self._operands += len(indices) + 1
        if self._operands > _MOST_OPERANDS:
            raise MalformedLayerError(f"it is past the limit of {_MOST_OPERANDS} operands")
        return indices

    def _new_name(self, scope: _Scope, index: int) -> str:
        """Names in a file may be missing or repeated."""
        text = (scope.stored(index).Name() or b"")[:_LONGEST_NAME].decode(errors="replace")
        name = scope.prefix + text
        return self._claim(name if text and name not in self._names else f"{name}#{index}")

    def _claim(self, name: str) -> str:
        if name in self._names:
            name += f"'{len(self._names)}"
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name

    def _add_inputs(self) -> None:
        main = self._main
        if main.number:
            names = signatures.input_names(self._file, self.signature)
            self._names.update(names.values())
        else:
            names = {i: self._new_name(main, i) for i in self._indices(main.graph.InputsAsNumpy())}
        options = self.signature.by_tensor_names(self._options, names)
        open_shapes = {name: free_dimensions(main.stored(index)) for index, name in names.items()}
        shapes = options.shapes_of(open_shapes, self._assembler.assumptions)
        for index, name in names.items():
            stored_shape, dtype = declared(main.stored(index))
            self._resized |= shapes[name] != stored_shape
            value = options.values.get(name)
            main.tensors[index] = self._assembler.add_input(name, shapes[name], dtype, value)

    def _operand(self, scope: _Scope, index: int) -> Tensor:
        """One that nothing has made is a weight, or the state of a recurrent layer."""
        if index not in scope.tensors:
            if (key := (scope.number, index)) not in self._weights:
                shape, dtype = declared(scope.stored(index))
                value = self._value(scope.stored(index), shape, dtype)
                self._weights[key] = Tensor(self._new_name(scope, index), shape, dtype, True, value)
            scope.tensors[index] = self._weights[key]
        return scope.tensors[index]

    def _value(self, stored: Any, shape: Shape, dtype: str) -> Any:
        small = dtype in _NUMERIC and prod(shape) <= MAX_VALUE_ELEMENTS
        if self._file.external_id(stored):
            data = np.zeros(0, np.uint8)
            with suppress(ModelError):  # prediction needs no weights
                data = self._file.bytes_of(stored) if small else data
        else:
            data = self._file.bytes_of(stored)
            if not len(data) and 0 not in shape and not stored.IsVariable():
                raise MalformedLayerError("a tensor is read before anything makes it")
        if not small or len(data) != prod(shape) * np.dtype(dtype).itemsize:
            return None
        return data.copy().view(dtype).reshape(shape)

    def _add_operators(self, scope: _Scope) -> list[Tensor]:
        if scope.graph.OperatorsLength() > MAX_LAYERS:
            raise too_many_layers()
        for index in range(scope.graph.OperatorsLength()):
            self._add_operator(scope, scope.graph.Operators(index))
        return [self._operand(scope, i) for i in self._indices(scope.graph.OutputsAsNumpy())]

    def _add_operator(self, scope: _Scope, operator: Any) -> None:
        reads, writes = map(self._indices, (operator.InputsAsNumpy(), operator.OutputsAsNumpy()))
        code = self._file.code_of(operator)
        inputs = [self._operand(scope, index) if index >= 0 else None for index in reads]
        if not writes:
            if OWN_NAME + code in OPERATORS:  # it sets a variable
                name = self._claim(scope.prefix + code.lower())
                self._assembler.add_layer(name, OWN_NAME + code, inputs, [name], {})
            return
        if not scope.tensors.keys().isdisjoint(writes):
            raise MalformedLayerError("a tensor is made twice")
        names, stored = [self._new_name(scope, i) for i in writes], list(map(scope.stored, writes))
        if code in CALLERS:
            made = self._add_bodies(scope, code, attributes_of(operator, code), inputs, names)
        else:
            try:
                call = OperatorCall(code, inputs, declared(stored[0])[1], options_of(operator))
                op, operands, attrs = translate(call)
                if op.startswith(OWN_NAME):
                    states = [n for n, i in enumerate(reads) if i >= 0 and _is_state(scope, i)]
                    attrs = attributes_of(operator, code) | ({"states": states} if states else {})
            except MALFORMED_MODEL_ERRORS:
                cause = f"layer '{names[0]}' ({code}) lacks an input or option, or has a wrong one"
                raise MalformedLayerError(cause) from None
            made = self._add_layer(code, op, operands, attrs, names, stored)
        scope.tensors.update(zip(writes, made, strict=True))

    def _add_layer(
        self,
        code: str,
        op: str,
        inputs: Sequence[Tensor | None],
        attrs: dict[str, Any],
        names: list[str],
        stored: list[Any],
    ) -> tuple[Tensor, ...]:
        typed, label, assembler = (
            list(map(declared, stored)),
            f"'{names[0]}' ({code})",
            self._assembler,
        )

        def as_declared(layer: Layer) -> list[Typed]:
            is_open = any("" in free_dimensions(tensor) for tensor in stored)
            if op not in OPERATORS:
                is_open = self._resized or not all(shape for shape, _ in typed)
            elif is_open or operator_of(op).depends_on_data:
                is_open = True
                assembler.uncounted.append(f"data decides the size of {label}")
            if is_open and layer.activations:
                self._guessed.append(label)
            return typed

        if code.startswith(_CAPPED):
            self._capped.append(label)
        if code == f"{CUSTOM}edgetpu-custom-op":
            self._cautions = (_EDGE_TPU,)
        is_unsure = bool(self._guessed or assembler.uncounted)
        made = assembler.add_layer(names[0], op, inputs, names, attrs, as_declared, is_unsure)
        if all(tensor.dtype == dtype for tensor, (_, dtype) in zip(made, typed, strict=True)):
            return made
        # The file's types hold: a shape or an index is often int32, where ONNX has only int64.
        made = tuple(_retyped(x, dtype) for x, (_, dtype) in zip(made, typed, strict=True))
        layers = assembler.folded if made[0].constant else assembler.layers
        layers[-1] = replace(layers[-1], outputs=made)
        return made

    def _add_bodies(
        self,
        scope: _Scope,
        code: str,
        attrs: dict[str, Any],
        inputs: list[Tensor | None],
        names: list[str],
    ) -> tuple[Tensor, ...]:
        def run(number: int, given: Sequence[Tensor], label: str) -> list[Tensor]:
            if scope.depth == _DEEPEST:
                raise MalformedLayerError("its graphs call each other without end")
            prefix = f"{names[0][-200:]}/{label}"
            inner = _Scope(number, self._file.subgraph(number), prefix, scope.depth + 1)
            indices = self._indices(inner.graph.InputsAsNumpy())
            inner.tensors.update(zip(indices, given, strict=True))
            return self._add_operators(inner)

        assembler, first = self._assembler, len(self._assembler.layers)
        results = CALLERS[code](Caller(names[0], list(filter(None, inputs)), attrs, assembler, run))
        made = tuple(
            assembler.add_layer(name, "Reshape", (x, literal(x.shape)), [name], {"allowzero": 1})[0]
            for name, x in zip(names, results, strict=True)
        )
        if len(assembler.layers) > first:
            assembler.add_block(first)
        return made


def _is_state(scope: _Scope, index: int) -> bool:
    return bool(scope.stored(index).IsVariable())


def _retyped(tensor: Tensor, dtype: str) -> Tensor:
    known = tensor.value is not None and dtype in _NUMERIC
    return replace(tensor, dtype=dtype, value=np.asarray(tensor.value, dtype) if known else None)


def _some(labels: Sequence[str]) -> str:
    return f"layer {labels[0]}" + (f" and {len(labels) - 1} more" if labels[1:] else "")
