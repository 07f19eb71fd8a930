"""Which of a file's operators each stage needs, whatever the format."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from latpred.graph.structure import Graph, Tensor

_GIVEN = -1  # the stage of a model's input
_NUMPY_NUMBERS = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)")


@dataclass(frozen=True)
class FileOperator:
    """One operator of the file. It may stand for many layers, as a loop does."""

    reads: tuple[str, ...]
    writes: tuple[str, ...]
    # Each stage that reads its result repeats it, so that the runtime still fuses the two.
    is_repeated: bool = False


@dataclass(frozen=True)
class AddedOperator:
    """One that the file lacks, as ONNX now defines it. A reduction keeps its axes."""

    op: str
    inputs: tuple[Tensor, ...]
    output: Tensor


@dataclass(frozen=True)
class Part:
    stage: int
    steps: tuple[int, ...]  # in running order
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    literals: tuple[str, ...]  # known without running, such as the shape of another stage's tensor
    before: tuple[AddedOperator, ...] = ()
    after: tuple[AddedOperator, ...] = ()

    def added_tensors(self) -> dict[str, Tensor]:
        operators = (*self.before, *self.after)
        return {x.name: x for added in operators for x in (*added.inputs, added.output)}


class SlicedFile(Protocol):
    suffix: str
    graph: Graph
    steps: list[FileOperator]
    tensors: dict[str, Tensor]  # by their names in the file
    outputs: list[str]
    why_no_boundaries: str | None  # with the remedy, if operators cannot be added

    def write(self, part: Part) -> list[bytes]:
        """A file, in pieces. A large weight is a piece of its own, the same in every stage."""


def can_cross(tensor: Tensor) -> bool:
    """Whether a cut may fall on it: any caller can pass NumPy's numbers, whose size is known."""
    return tensor.container is None and bool(_NUMPY_NUMBERS.fullmatch(tensor.dtype))


def has_sure_shapes(graph: Graph) -> bool:
    """Whether no shape was guessed, and neither data nor the processor decides one."""
    pads_to_vectors = any(x.op == "com.microsoft.nchwc:ReorderInput" for x in graph.layers)
    return not (graph.warnings or graph.uncounted or pads_to_vectors)


def fed_inputs(graph: Graph) -> list[str]:
    """The names of the inputs to feed. One whose value was given is built into the stages."""
    return [tensor.name for tensor in graph.inputs if not tensor.constant]


def divide(
    file: SlicedFile, stages: Sequence[int], outputs: Collection[str], at_hand: Collection[str] = ()
) -> list[Part]:
    """Each stage's part of a file. A stage without operators is left out.

    Every host has the inputs that are `at_hand`, so they count among the literals.
    """
    made_in, known = _stages_of_tensors(file, stages, at_hand)
    maker = {name: index for index, step in enumerate(file.steps) for name in step.writes}
    last = max((made_in[name] for name in outputs if name in made_in), default=0)
    wanted: dict[int, dict[str, None]] = {stage: {} for stage in range(_GIVEN, max(last, 0) + 1)}
    for name in outputs:
        wanted[made_in.get(name, max(last, 0))][name] = None
    parts = []
    for stage in reversed(range(max(last, 0) + 1)):
        steps, inputs, literals = set(), [], []
        seen, open_names = set(wanted[stage]), list(wanted[stage])
        while open_names:
            name = open_names.pop()
            step = file.steps[maker[name]] if name in maker else FileOperator((), ())
            # What cannot cross is made again, such as a sequence of another stage's shapes.
            is_repeated = step.is_repeated or (name in maker and not can_cross(file.tensors[name]))
            if name in known:
                literals.append(name)
            elif made_in.get(name, stage) != stage and not is_repeated:
                inputs.append(name)
                wanted[made_in[name]][name] = None
            elif name in maker:
                steps.add(maker[name])
                open_names += dict.fromkeys(x for x in step.reads if x not in seen)
                seen.update(step.reads)
        if wanted[stage]:
            inputs.sort(key=lambda name: maker.get(name, _GIVEN))
            names = tuple(inputs), tuple(wanted[stage]), tuple(literals)
            parts.append(Part(stage, tuple(sorted(steps)), *names))
    return parts[::-1]


def _stages_of_tensors(
    file: SlicedFile, stages: Sequence[int], at_hand: Collection[str]
) -> tuple[dict[str, int], set[str]]:
    """Of those that change from frame to frame; and the others that the file would compute."""
    graph = file.graph
    planned = {
        tensor: stage
        for layer, stage in zip(graph.layers, stages, strict=True)
        for tensor in layer.outputs
    }
    made_in = {name: _GIVEN for name in fed_inputs(graph) if name not in at_hand}
    known = {*at_hand, *(tensor.name for tensor in graph.inputs if tensor.constant)}
    is_sure = has_sure_shapes(graph)
    for step in file.steps:
        written = [file.tensors[name] for name in step.writes]
        earliest = [made_in[name] for name in step.reads if name in made_in]
        earliest += [planned[tensor] for tensor in written if tensor in planned]
        # After a guess, a value that was worked out from shapes may be wrong.
        if earliest and is_sure and all(x.value is not None for x in written):
            known.update(step.writes)
        elif earliest:
            made_in.update(dict.fromkeys(step.writes, max(0, *earliest)))
    return made_in, known
