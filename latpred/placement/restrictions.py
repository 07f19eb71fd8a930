"""Pinned and forbidden placements, and keeping the raw input at home."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from latpred.errors import ClusterError, suggest
from latpred.graph.structure import Graph
from latpred.placement.io.tables import HostNames
from latpred.placement.problem import Problem

Rules = Iterable[tuple[str, str]]  # a pattern of layers' or units' names, and a host
_MIXING = ("Conv", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN", "CONV")  # parts of names


@dataclass(frozen=True)
class Constraints:
    """Those that were given beside the cluster file. A run keeps to them when it plans again."""

    pin: tuple[tuple[str, str], ...] = ()  # a pattern of layers' names, and a host
    forbid: tuple[tuple[str, str], ...] = ()
    keep_input: bool = False
    max_cuts: int | None = None


NO_CONSTRAINTS = Constraints()


def restricted(
    problem: Problem, pins: Rules = (), bans: Rules = (), private: Collection[str] = ()
) -> Problem:
    """Units that read a `private` tensor stay on the source."""
    hosts, allowed = HostNames(problem.hosts), [dict(unit.ms) for unit in problem.units]

    def take(index: int, taken: Collection[str], why: str) -> None:
        allowed[index] = {host: ms for host, ms in allowed[index].items() if host not in taken}
        if not allowed[index]:
            raise ClusterError(
                f"No host is left for '{problem.units[index].name}' once {why}. Its layers run as "
                "one, so they share every pin. Lift one."
            )

    for index, unit in enumerate(problem.units):
        if any(tensor in private for tensor in unit.inputs):
            take(index, set(problem.hosts) - {problem.source}, "the input is kept on the source")
    if problem.sink != problem.source and any(tensor in private for tensor in problem.outputs):
        raise ClusterError("The raw input is an output, so it cannot be kept from the sink.")
    for rules, verb in ((pins, "pinned to"), (bans, "forbidden on")):
        for pattern, given in rules:
            host = hosts.find(given, f"the rule for '{pattern}'")
            taken = set(problem.hosts) - {host} if verb == "pinned to" else {host}
            for index in _matching(problem, pattern):
                take(index, taken, f"'{pattern}' is {verb} {host}")
    units = (replace(unit, ms=ms) for unit, ms in zip(problem.units, allowed, strict=True))
    return replace(problem, units=tuple(units))


def _matching(problem: Problem, pattern: str) -> list[int]:
    """`*` stands for any text. Letter case counts only if some name matches with it."""
    first, *rest = map(re.escape, pattern.strip().split("*"))
    inner = "".join(f"(?>.*?{part})" for part in rest[:-1])
    for flags in (re.DOTALL, re.DOTALL | re.IGNORECASE):
        matches = re.compile(first + inner + (f".*{rest[-1]}" if rest else ""), flags).fullmatch
        found = [i for i, x in enumerate(problem.units) if any(map(matches, (x.name, *x.layers)))]
        if found:
            return found
    names = [name for unit in problem.units[:2000] for name in unit.layers or [unit.name]]
    raise ClusterError(f"No layer is named like '{pattern}'. {suggest(pattern, names)[:200]}")


def raw_tensors(graph: Graph) -> Iterator[str]:
    """The inputs, and all that comes of them before a layer mixes their values with weights."""
    raw = set(graph.inputs)
    for layer in graph.layers:
        if raw.issuperset(layer.activations) and not any(part in layer.op for part in _MIXING):
            raw.update(layer.outputs)
    return (tensor.name for tensor in raw)


def given_tensors(problem: Problem) -> set[str]:
    return set(problem.tensors) - {tensor for unit in problem.units for tensor in unit.outputs}
