"""Picks the solvers for a problem, and says why if none finds a placement."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import inf

from latpred.errors import ClusterError, UsageError, suggest
from latpred.placement.encodings import less_lossy
from latpred.placement.problem import Objective, Problem
from latpred.placement.solvers import (
    branch_and_bound,
    chains,
    integer_program,
    local_search,
    min_cut,
    shortest_path,
    single_cut,
)
from latpred.placement.solvers.bounds import host_prices, least_period, least_remaining
from latpred.placement.solvers.idle_hosts import with_idle_hosts
from latpred.placement.solvers.numbers import Numbers
from latpred.placement.solvers.search import Search

Step = tuple[str, Callable[[Search], None]]
SOLVERS: dict[str, Callable[[Search], None]] = {
    "single-cut": single_cut.solve,
    "min-cut": min_cut.solve,
    "shortest-path": shortest_path.solve,
    "branch-and-bound": branch_and_bound.solve,
    "dynamic-programming": partial(chains.solve, random_orders=50),
    "local-search": local_search.solve,
    "highs": integer_program.solve,
}
_ALIASES = {"neurosurgeon": "single-cut", "dads": "min-cut", "feltin": "branch-and-bound"}
_AUTOMATIC = ("auto", "exact")  # only the planner tells them apart
_SEARCHING_SHARE = 0.92  # the rest is for tidying up, and for steps that cannot stop at once
_LESSER_SHARE = 0.2  # for each search with less loss than is allowed
_FEW_UNITS, _MOST_UNITS_TO_CUT = 60, 5000


class NoRoomError(ClusterError):
    """Only the hosts' memory keeps a placement from being found."""


def solver_named(name: str) -> str:
    key = str(name).strip().lower().replace("_", "-")
    if key not in (*SOLVERS, *_ALIASES, *_AUTOMATIC):
        hint = suggest(key, [*_AUTOMATIC, *SOLVERS, *_ALIASES])
        raise UsageError(f"Unknown solver '{name}'. {hint}")
    return _ALIASES.get(key, key)


def solve(
    problem: Problem,
    objective: Objective,
    max_cuts: int | None = None,
    seconds: float = 10,
    solver: str = "auto",
) -> Search:
    """The search holds a placement. If there is none, the error names the constraint."""
    search = attempt(problem, objective, max_cuts, seconds, solver)
    if not search.best:
        why = _why_none(search, solver, seconds)
        raise ClusterError(why) if why else NoRoomError(_no_room(search))
    return search


def attempt(
    problem: Problem, objective: Objective, max_cuts: int | None, seconds: float, solver: str
) -> Search:
    """It may find no placement. On a shared machine, half the time is for leaving hosts idle."""
    may_crowd = objective == "throughput" and max_cuts != 0
    parts, has_all = with_idle_hosts(problem) if may_crowd else ([], True)
    if not parts and has_all:
        return _attempt(problem, objective, max_cuts, seconds, solver)
    end = time.monotonic() + seconds
    search = _attempt(problem, objective, max_cuts, seconds / 2, solver)
    bounds = [search.bound]
    for index, part in enumerate(parts):
        if (left_s := end - time.monotonic()) <= 0:
            has_all = False
            break
        own = _attempt(part, objective, max_cuts, left_s / (len(parts) - index), solver)
        bounds.append(own.bound)
        if own.best:
            search.running = own.found_by
            search.offer(own.best)
    if search.best and not has_all:  # a way that was not tried is no better than separate machines
        apart = Numbers(replace(problem, machines={}), objective)
        bounds.append(least_period(apart, search.max_cuts, host_prices(apart, False)))
    search.bound = min(*bounds, search.value)
    return search


def _attempt(
    problem: Problem, objective: Objective, max_cuts: int | None, seconds: float, solver: str
) -> Search:
    """It starts from the plans with less loss, so that allowing more is never worse."""
    end, start, found_by = time.monotonic() + seconds, list[int](), ""
    for lesser in less_lossy(problem):
        if start and end - time.monotonic() < seconds / 2:  # a large problem overran its share
            break
        search = Search(lesser, objective, max_cuts, _LESSER_SHARE * _SEARCHING_SHARE * seconds)
        _improve(search, solver, start, found_by)
        start, found_by = search.best, search.found_by
    left_s = end - time.monotonic() if problem.encodings else seconds
    search = Search(problem, objective, max_cuts, _SEARCHING_SHARE * left_s)
    _improve(search, solver, start, found_by)
    return search


def _improve(search: Search, solver: str, start: list[int], found_by: str) -> None:
    tidying_s = max(search.left_s, 0) * (1 / _SEARCHING_SHARE - 1) / 2
    numbers = search.numbers
    steps = _automatic(search) if solver in _AUTOMATIC else _named(search, solver)
    if (numbers.matrix.min(axis=1) == inf).any():
        search.raise_bound(inf)
        return
    search.running = "single-host"
    search.offer_single_hosts()  # before any bound, which need not hold for these
    if numbers.adds_up:
        search.raise_bound(least_remaining(numbers)[-1][0])
    else:
        search.raise_bound(least_period(numbers, search.max_cuts, host_prices(numbers, False)))
    if start:
        search.running = found_by
        search.offer(start)
    has_chains = False  # they are quick, and far better than one host, so they run even if late
    for search.running, step in steps:
        is_late = search.left_s <= 0 and bool(search.best)
        if search.is_proven or (is_late and (has_chains or step is not chains.solve)):
            break
        step(search)
        has_chains |= step is chains.solve
    search.end += tidying_s
    if search.cuts and search.left_s > 0:
        search.running = search.found_by
        local_search.merge_stages(search)
        if solver != "single-cut" and search.is_proven:
            branch_and_bound.simplify(search)


def _named(search: Search, solver: str) -> Iterator[Step]:
    """Made at once, so that a solver that does not suit is refused even where none is needed."""
    numbers = search.numbers
    if solver == "min-cut" and len(numbers.hosts) != 2:
        raise UsageError("The min-cut solver is for two hosts. Use --solver shortest-path.")
    if solver == "min-cut" and not numbers.adds_up:  # the heavy-load form, which no cut solves
        return _automatic(search)
    if solver == "shortest-path" and not numbers.adds_up:
        raise UsageError("A shortest path cannot find the best throughput. Leave out --solver.")
    too_large = {
        "highs": integer_program.size_of(numbers) > integer_program.MOST_VARIABLES,
        "branch-and-bound": not branch_and_bound.suits(search),
    }
    if too_large.get(solver):
        raise UsageError(f"The problem is too large for {solver}. Use --solver local-search.")
    seeded = solver in ("branch-and-bound", "local-search")
    return iter([*([(solver, chains.solve)] if seeded else []), (solver, SOLVERS[solver])])


def _automatic(search: Search) -> Iterator[Step]:
    numbers = search.numbers
    is_small = len(numbers.units) <= _FEW_UNITS or search.max_cuts <= 3
    if numbers.adds_up:
        if len(numbers.hosts) == 2 and len(numbers.units) <= _MOST_UNITS_TO_CUT:
            yield "min-cut", min_cut.solve
        yield "dynamic-programming", chains.solve
        yield "shortest-path", partial(shortest_path.solve, time_share=0.4)
    else:
        yield "dynamic-programming", chains.solve
    yield "branch-and-bound", partial(branch_and_bound.solve, time_share=0.4 if is_small else 0.03)
    yield "dynamic-programming", partial(chains.solve, random_orders=8)
    fits_highs = integer_program.size_of(numbers) <= integer_program.MOST_VARIABLES / 10
    if not numbers.adds_up:
        search.raise_bound(least_period(numbers, search.max_cuts, host_prices(numbers, True)))
    share = 1 if not fits_highs else 0.3 if numbers.adds_up else 0.75
    yield "local-search", partial(local_search.solve, time_share=share)
    if fits_highs:
        yield "highs", partial(integer_program.solve, time_share=0.9)


def _no_room(search: Search) -> str:
    weights_mb, room = search.numbers.weight_bytes / 1e6, search.problem.memory_bytes
    limits = ", ".join(f"{host} {size / 1e6:g} MB" for host, size in room.items() if size < inf)
    return (
        f"No placement fits the {weights_mb:.4g} MB of weights into the hosts' memory ({limits}). "
        "Raise memory_mb or peak_memory_mb, or use a smaller model."
    )


def _why_none(search: Search, solver: str, seconds: float) -> str | None:
    """None if it is the memory."""
    problem = search.problem
    if nowhere := next((unit for unit in problem.units if not unit.ms), None):
        return f"No host may run '{nowhere.name}'. Give it a time on one, or lift a pin."

    def is_feasible(relaxed: Problem, max_cuts: int | None = None) -> bool:
        return bool(attempt(relaxed, "latency", max_cuts, min(seconds, 1), "auto").best)

    room = problem.memory_bytes
    if search.numbers.weight_bytes > sum(room.values()):
        return None
    if not search.is_proven:
        remedy = "Give a longer --time-limit" if solver in _AUTOMATIC else "Leave out --solver"
        return f"No placement was found, nor proven impossible. {remedy}, or ease a constraint."
    if search.limits_cuts and is_feasible(problem):
        return f"Every placement needs more than {search.max_cuts} cut(s). Raise --max-cuts."
    if is_feasible(replace(problem, memory_bytes=dict.fromkeys(room, inf), end_rooms={})):
        return None
    missing = [f"{a} to {b}" for a in room for b in room if a != b and (a, b) not in problem.links]
    return (
        f"No placement gets the data from {problem.source} through every unit's hosts to "
        f"{problem.sink}: there is no link from {', nor '.join(missing[:6])}. Add one."
    )
