"""What a raw plan would gain from an encoding, which only the user may allow."""

import time
from dataclasses import dataclass

from latpred.placement.building import BuiltProblem
from latpred.placement.cost import Cost, cost_of
from latpred.placement.encodings import COMPRESSED, allowing
from latpred.placement.problem import Problem
from latpred.placement.solvers import chains
from latpred.placement.solvers.search import Search
from latpred.tensor_encodings import ENCODINGS, INPUT_ENCODINGS

_WORTH_SAYING = 1.2  # the factor that the first flag, and each further one, must gain
_MOST_TIMES = 100_000  # units times hosts; a larger problem keeps its placement


@dataclass(frozen=True)
class EncodingHint:
    """The flags to add, and the latency, period or energy that the plan would then have."""

    flags: str
    value: float
    factor: float  # the plan's own value over that
    is_estimate: bool  # whether the sizes are typical ones, and not those of samples


def encoding_hint(
    built: BuiltProblem, search: Search, chosen: Search, seconds: float
) -> EncodingHint | None:
    """From a quick search within the limits of `search`, which `chosen` may have narrowed."""
    end, given, hint = time.monotonic() + seconds, built.constraints, None
    if chosen.loss or not built.encodings:
        return None
    both = ENCODINGS[-1], INPUT_ENCODINGS[-1]
    tried = {(given.encoding, given.input_encoding)}
    for between, first in ((given.encoding, both[1]), (both[0], given.input_encoding), both):
        if (between, first) in tried or (len(tried) > 1 and time.monotonic() > end):
            continue
        tried.add((between, first))
        cost = _quick_plan(allowing(search.problem, built.encodings, between, first), search)
        value, used = cost.value(search.objective), set(cost.encodings.values())
        flags = [f"--input-encoding {x}" for x in INPUT_ENCODINGS[::-1] if x in used][:1]
        flags += [f"--encoding {x}" for x in ENCODINGS[::-1] if x in used][:1]
        if flags and 0 < value * _WORTH_SAYING <= (hint.value if hint else chosen.value):
            guessed = (x for x in cost.encodings.items() if x not in built.encoded_bytes)
            is_estimate = any(name in COMPRESSED for _, name in guessed)
            hint = EncodingHint(" ".join(flags), value, chosen.value / value, is_estimate)
    return hint


def _quick_plan(problem: Problem, search: Search) -> Cost:
    hosts = search.best
    if len(problem.units) * len(problem.hosts) <= _MOST_TIMES:
        quick = Search(problem, search.objective, search.max_cuts, 1)
        quick.offer(hosts)
        chains.solve(quick)
        hosts = quick.best
    return cost_of(problem, search.placement_of(hosts), search.objective)
