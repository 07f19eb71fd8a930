"""The encodings of a problem's tensors: those that are possible, and those that are allowed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from math import prod

from latpred.graph.structure import Graph
from latpred.placement.problem import LOSS, Encoded, Encodings, Problem
from latpred.tensor_encodings import ENCODINGS, INPUT_ENCODINGS, RAW, can_encode, typical_bytes

EncodedBytes = Mapping[tuple[str, str], int]  # from samples, by tensor and encoding
CodingTimes = Mapping[str, Callable[[str, int], tuple[float, float]]]  # by host
COMPRESSED = ("jpeg", "int8")  # whose size depends on the values
_FLOAT32_BYTES = 4  # a host knows its times by the size of the tensor as float32


def possible_encodings(
    graph: Graph, problem: Problem, coding_ms: CodingTimes, sampled: EncodedBytes
) -> Encodings:
    """For each tensor that could cross a link, except the model's outputs."""

    @cache
    def times_ms(name: str, raw_bytes: int) -> tuple[dict[str, float], dict[str, float]]:
        both = {host: own(name, raw_bytes) for host, own in coding_ms.items()}
        return {x: ms[0] for x, ms in both.items()}, {x: ms[1] for x, ms in both.items()}

    @cache
    def encoded(
        name: str, shape: tuple[int, ...], dtype: str, size_bytes: int | None
    ) -> Encoded | None:
        if not can_encode(name, shape, dtype):
            return None
        size_bytes = typical_bytes(name, shape, dtype) if size_bytes is None else size_bytes
        return Encoded(size_bytes, *times_ms(name, _FLOAT32_BYTES * prod(shape)))

    crossing = {x for unit in problem.units for x in unit.inputs} - set(problem.outputs)
    found = {}
    for x in graph.consumers:
        names = (ENCODINGS if x in graph.producers else INPUT_ENCODINGS)[1:]
        if x.name in crossing and not x.container and x.value is None:
            ways = {n: encoded(n, x.shape, x.dtype, sampled.get((x.name, n))) for n in names}
            found[x.name] = {name: way for name, way in ways.items() if way}
    return found


def allowing(problem: Problem, possible: Encodings, encoding: str, input_encoding: str) -> Problem:
    """With those of the encodings that lose no more than the two named."""
    allowed = {*ENCODINGS[1 : LOSS[encoding] + 1], *INPUT_ENCODINGS[1 : LOSS[input_encoding] + 1]}
    kept = (
        (tensor, {name: way for name, way in ways.items() if name in allowed})
        for tensor, ways in (possible.items() if allowed else ())
    )
    return replace(problem, encodings={tensor: ways for tensor, ways in kept if ways})


def most_loss(problem: Problem) -> tuple[str, str]:
    """The lossiest encoding that it has between stages, and for an input."""
    names = {RAW, *(name for ways in problem.encodings.values() for name in ways)}
    between, first = (max(names & {*x}, key=x.index) for x in (ENCODINGS, INPUT_ENCODINGS))
    return between, first


def less_lossy(problem: Problem) -> Iterator[Problem]:
    """The problem with no encoding, and then with each further degree of loss below its own."""
    for rank in sorted({0, *(LOSS[x] for ways in problem.encodings.values() for x in ways)})[:-1]:
        yield allowing(problem, problem.encodings, ENCODINGS[rank], INPUT_ENCODINGS[rank])


def with_coding_times(
    encodings: Encodings, change: Callable[[Mapping[str, float]], Mapping[str, float]]
) -> Encodings:
    """With each table of the hosts' times changed."""
    return {
        tensor: {
            name: Encoded(x.size_bytes, change(x.encode_ms), change(x.decode_ms))
            for name, x in ways.items()
        }
        for tensor, ways in encodings.items()
    }
