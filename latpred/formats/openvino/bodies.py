"""Inlines the bodies of OpenVINO's If, Loop and TensorIterator."""

from collections.abc import Callable, Mapping, Sequence

from latpred.formats.openvino.step import Decomposition
from latpred.formats.openvino.xml import Body
from latpred.graph.assembler import Assembler
from latpred.graph.operators import macs_of
from latpred.graph.parameters import UnknownShapeError
from latpred.graph.structure import Tensor

_MAX_ROUNDS = 4096

# Adds a body's layers under a prefix. Its parameters and results go by their names.
RunBody = Callable[[Body, Mapping[str, Tensor], str, Assembler], dict[str, Tensor]]


def inline(step: Decomposition, run: RunBody) -> list[Tensor]:
    """Add the layers of an operation's bodies, and return its outputs."""
    return _branch(step, run) if step.operation.type == "If" else _loop(step, run)


def _branch(step: Decomposition, run: RunBody) -> list[Tensor]:
    then, otherwise = step.operation.bodies
    condition, taken = step.integers(0), []
    for body in (then, otherwise) if condition is None else [then if condition[0] else otherwise]:
        part, given = Assembler(), {x.layer: step.inputs[x.port] for x in body.inputs}
        results = run(body, given, f"{step.name}/", part)
        taken.append((part, [results[link.layer] for link in body.outputs]))
    part, outputs = max(taken, key=lambda branch: sum(map(macs_of, branch[0].layers)))
    step.part.include(part)
    return outputs


def _most_rounds(step: Decomposition, body: Body) -> int | None:
    if step.operation.type == "Loop" and step.integers(1) == [0]:
        return 0
    limits = [
        step.inputs[link.port].shape[link.axis] // link.part_size
        for link in body.inputs
        if link.axis is not None
    ]
    if step.operation.type == "Loop":
        limits += [count for count in step.integers(0) or () if count >= 0]
    return min(limits, default=None)


def _loop(step: Decomposition, run: RunBody) -> list[Tensor]:
    """A loop that the data may end early is counted up to its limit."""
    (body,) = step.operation.bodies
    most = _most_rounds(step, body)
    rounds: list[dict[str, Tensor]] = []
    while len(rounds) != most:
        if len(rounds) == _MAX_ROUNDS:
            raise ValueError("the loop does not end")
        given = _round_inputs(step, body, rounds)
        rounds.append(run(body, given, f"{step.name}/{len(rounds)}/", step.part))
        ends = [rounds[-1][x.layer].value for x in body.outputs if x.purpose]
        if any(value is not None and not value.all() for value in ends):
            break
        if any(value is None for value in ends) and (most is None or most > _MAX_ROUNDS):
            raise UnknownShapeError
    return [
        rounds[-1][link.layer]
        if link.axis is None
        else step.emit("Concat", *(results[link.layer] for results in rounds), axis=link.axis)
        for link in body.outputs
        if not link.purpose
    ]


def _round_inputs(
    step: Decomposition, body: Body, rounds: Sequence[Mapping[str, Tensor]]
) -> dict[str, Tensor]:
    given, number = {}, len(rounds)
    shapes = {x.name: x.outputs[0].shape for x in body.operations if x.type == "Parameter"}
    for link in body.inputs:
        if link.purpose:
            given[link.layer] = step.reshaped(step.literal(number), shapes[link.layer])
        elif link.axis is None:
            given[link.layer] = step.inputs[link.port]
        else:
            bounds = number * link.part_size, (number + 1) * link.part_size, link.axis
            literals = (step.literal([bound]) for bound in bounds)
            given[link.layer] = step.emit("Slice", step.inputs[link.port], *literals)
    return given | {to: rounds[-1][start] for start, to in body.back_edges if rounds}
