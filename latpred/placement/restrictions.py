"""Pinned and forbidden placements, and keeping the raw input at home."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from latpred.errors import ClusterError, suggest
from latpred.placement.io.tables import HostNames
from latpred.placement.problem import Problem

Rules = Iterable[tuple[str, str]]  # a pattern of layers' or units' names, and a host


@dataclass(frozen=True)
class Constraints:
    """Those that were given beside the cluster file. A run keeps to them when it plans again."""

    pin: tuple[tuple[str, str], ...] = ()  # a pattern of layers' names, and a host
    forbid: tuple[tuple[str, str], ...] = ()
    keep_input: bool = False
    max_cuts: int | None = None
    encoding: str = "raw"  # the most loss allowed between stages
    input_encoding: str = "raw"


NO_CONSTRAINTS = Constraints()


def restricted(
    problem: Problem, pins: Rules = (), bans: Rules = (), raw: Collection[str] = ()
) -> Problem:
    """The problem without the placements that are ruled out.

    Raises:
        ClusterError: A rule matches no layer, or leaves a unit without a host.
    """
    hosts, allowed = HostNames(problem.hosts), [unit.ms for unit in problem.units]
    kept = [i for i, unit in enumerate(problem.units) if any(x in raw for x in unit.inputs)]

    def take(index: int, taken: Collection[str], why: str) -> None:
        allowed[index] = {host: ms for host, ms in allowed[index].items() if host not in taken}
        if not allowed[index]:
            remedy = (
                "It reads the raw input, or a tensor that the input could be copied back from. "
                f"Let it run on {problem.source}."
                if index in kept
                else "Its layers run as one, so they share every pin. Lift one."
            )
            name = problem.units[index].name
            raise ClusterError(f"No host is left for '{name}' once {why}. {remedy}")

    for index in kept:
        take(index, set(problem.hosts) - {problem.source}, "the input is kept on the source")
    if problem.sink != problem.source and (leaks := [x for x in problem.outputs if x in raw]):
        raise ClusterError(
            f"The output '{leaks[0]}' counts as the raw input, so it cannot go to {problem.sink}. "
            f"Make {problem.source} the sink, or do not keep the input."
        )
    for rules, verb in ((pins, "pinned to"), (bans, "forbidden on")):
        for pattern, given in rules:
            host = hosts.find(given, f"the rule for '{pattern}'")
            taken = set(problem.hosts) - {host} if verb == "pinned to" else {host}
            for index in _matching(problem, pattern):
                take(index, taken, f"'{pattern}' is {verb} {host}")
    pairs = zip(problem.units, allowed, strict=True)
    units = (unit if ms is unit.ms else replace(unit, ms=ms) for unit, ms in pairs)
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
