"""Turns OpenVINO's operations, whose shapes are known, into a graph in ONNX's form."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from latpred.errors import ModelError
from latpred.formats.openvino.bodies import inline
from latpred.formats.openvino.doubts import Doubts
from latpred.formats.openvino.operators import TRANSLATIONS
from latpred.formats.openvino.step import Decomposition, GraphUnderConstruction
from latpred.formats.openvino.worker import FIXED_STATE
from latpred.formats.openvino.xml import FREE, Body, Operation, Port, Source
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS, MAX_LAYERS, Assembler, too_many_layers
from latpred.graph.operators import macs_of
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import Graph, Layer, Shape, Tensor


def translate(
    operations: Sequence[Operation],
    constants: Mapping[str, Tensor],
    values: Mapping[str, float],
    file_layers: Sequence[str],
    renamed: Mapping[str, str],
) -> Graph:
    """The graph of an IR whose shapes are known."""
    assembler, given = Assembler(), {}
    read = {name for operation in operations for name, _ in operation.sources}
    for x in operations:
        if x.type == "Parameter":
            name, (port,) = renamed.get(x.name, x.name), x.outputs
            # One that nothing reads must still be fed, at any size.
            shape = port.shape if x.name in read else _guessed(port.shape, ())
            given[x.name] = assembler.add_input(name, shape, port.dtype, values.get(name))
    translator = _Translator(constants, renamed)
    # Like an input, a state differs from one inference to the next.
    for x in (x for x in operations if x.type == "ReadValue" and x.name in read):
        variable = x.attrs["variable_id"].removesuffix(FIXED_STATE)
        shape = _guessed(x.outputs[0].shape, ())
        given[x.name] = assembler.add_input(f"{x.name}:state", shape, x.outputs[0].dtype)
        translator.doubts.states[variable] = shape
        if not x.outputs[0].is_fixed:
            translator.doubts.guessed.append(f"'{x.name}' ({x.type})")
    operations = [x for x in operations if x.type != "ReadValue" or x.name in read]
    results = translator.run(operations, given, "", assembler)
    if not results:
        raise ValueError("it has no Result layer")
    translator.doubts.report(assembler)
    running = {layer.name for layer in assembler.layers}
    for name in file_layers:
        if name not in running:
            assembler.add_constant(name, Tensor(name, (), constant=True))
    return assembler.finish("", list(dict.fromkeys(results.values())))


class _Translator:
    def __init__(self, constants: Mapping[str, Tensor], renamed: Mapping[str, str]) -> None:
        self._constants, self._renamed = constants, renamed
        self._reshaped_weights: dict[tuple[Tensor, Shape], Tensor] = {}
        self._inlined = 0
        self._free: set[Source] = set()
        self.doubts = Doubts()

    def run(
        self,
        operations: Sequence[Operation],
        given: Mapping[str, Tensor],
        prefix: str,
        assembler: Assembler,
    ) -> dict[str, Tensor]:
        """Add the layers, and return the tensor of each Result."""
        readers: dict[Source, list[Operation]] = defaultdict(list)
        for operation in operations:
            for source in operation.sources:
                readers[source].append(operation)
        around, covered = (
            GraphUnderConstruction(readers, {}, self._reshaped_weights),
            set[Operation](),
        )
        for own in _constants_first(operations):
            self._free.update((own.name, i) for i, x in enumerate(own.outputs) if not x.is_fixed)
            if own.type == "Assign":
                new = around.tensors[own.name, 0] = around.tensors[own.sources[0]]
                variable = own.attrs["variable_id"]
                if new.shape != self.doubts.states.get(variable, new.shape):
                    self.doubts.growing.append(f"'{variable}'")
            elif own.type in ("Parameter", "ReadValue", "Const"):
                known = self._constants if own.type == "Const" else given
                around.tensors[own.name, 0] = known[own.name]
            elif own.outputs and own not in covered:
                name = prefix + self._renamed.get(own.name, own.name)
                step, results = self._spelled_out(own, name, around)
                covered.update(step.covered)
                around.tensors |= {(step.covered[-1].name, i): t for i, t in enumerate(results)}
                assembler.layers += step.part.layers if own.bodies else _named(step)
                assembler.warnings += step.part.warnings
        # A new state that nothing else reads is a result too, or its layers would be left out.
        ends = [x for x in operations if x.type == "Result"]
        ends += [x for x in operations if x.type == "Assign" and readers[x.sources[0]] == [x]]
        return {x.name: around.tensors[x.sources[0]] for x in ends}

    def _run_body(
        self, body: Body, given: Mapping[str, Tensor], prefix: str, assembler: Assembler
    ) -> dict[str, Tensor]:
        self._inlined += len(body.operations) + 1
        if self._inlined > MAX_LAYERS:
            raise too_many_layers()
        return self.run(body.operations, given, prefix, assembler)

    def _spelled_out(
        self, own: Operation, name: str, around: GraphUnderConstruction
    ) -> tuple[Decomposition, Sequence[Tensor]]:
        step, layer = Decomposition(own, name, around), f"'{name}' ({own.type})"
        with suppress(*MALFORMED_MODEL_ERRORS, ModelError, UnknownShapeError):
            results = inline(step, self._run_body) if own.bodies else _by_table(step, around)
            if own.type == "If" and step.integers(0) is None:
                self.doubts.branches.append(layer)
            if own.type == "NonMaxSuppression":
                self.doubts.capped.append(layer)
            return step, results
        step = Decomposition(own, name, around)  # for a form that the table does not cover
        if own.bodies:
            self.doubts.bodies.append(layer)
        if not all(port.is_fixed for port in own.outputs):
            self.doubts.guessed.append(layer)
        # A size that this layer leaves open is taken as 1, so that the time is a lower bound.
        free = [
            x for x, source in zip(step.inputs, own.sources, strict=True) if source in self._free
        ]
        like = max(free, key=lambda t: t.elements, default=Tensor("", ())).shape
        typed = [(_guessed(port.shape, like), port.dtype) for port in own.outputs]
        return step, step.emit_shaped(f"openvino:{own.type}", step.inputs, typed)


def _constants_first(operations: Sequence[Operation]) -> list[Operation]:
    """So that a layer can see the bias of the one that follows it."""
    fixed: set[str] = set()
    for x in operations:
        follows = x.sources and all(name in fixed for name, _ in x.sources)
        if x.type == "Const" or (follows and x.type != "ReadValue"):
            fixed.add(x.name)
    return sorted(operations, key=lambda operation: operation.name not in fixed)


def _by_table(step: Decomposition, around: GraphUnderConstruction) -> Sequence[Tensor]:
    own = step.operation
    found = TRANSLATIONS[own.type](step)
    results = [found] if isinstance(found, Tensor) else found
    for index, port in enumerate(own.outputs):
        # A last output that nothing reads, such as a pooling's indices, may be left out.
        wanted = index < len(results) or (own.name, index) in around.readers
        if wanted and not _agrees(port, results[index].shape):
            raise ValueError("the shapes differ")
    return results


def _agrees(port: Port, shape: Shape) -> bool:
    pairs = zip(port.shape, shape, strict=False)
    return len(port.shape) == len(shape) and all(stated in (FREE, n) for stated, n in pairs)


def _guessed(shape: Shape, like: Shape) -> Shape:
    stand_ins = like if len(like) == len(shape) else (1,) * len(shape)
    return tuple(other if n == FREE else n for n, other in zip(shape, stand_ins, strict=True))


def _named(step: Decomposition) -> list[Layer]:
    """Of an operation's layers, the one that works most has its name."""
    main = max(step.part.layers, key=macs_of, default=None)
    return [replace(x, name=step.name) if x is main else x for x in step.part.layers]
