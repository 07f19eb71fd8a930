"""Edgent (Li et al., 2018): of a model's exits, the most accurate that meets a deadline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from latpred.errors import ClusterError, suggest
from latpred.placement.problem import Problem
from latpred.placement.solvers.choice import attempt, solve
from latpred.placement.solvers.search import Search


@dataclass(frozen=True)
class Exit:
    output: str
    accuracy: float
    latency_ms: float | None  # of its best placement, if it has one


def up_to(problem: Problem, output: str) -> Problem:
    """Only the units that this output needs."""
    if output not in problem.outputs:
        raise ClusterError(
            f"The model has no output '{output}'. {suggest(output, problem.outputs)}"
        )
    needed, units = {output}, []
    for unit in reversed(problem.units):
        if not needed.isdisjoint(unit.outputs):
            units.append(unit)
            needed.update(unit.inputs)
    if not units:
        raise ClusterError(f"No layer makes '{output}', so it is no exit. Leave it out.")
    return replace(problem, units=tuple(units[::-1]), outputs=(output,))


def best_exit(
    problem: Problem,
    accuracies: Mapping[str, float],
    deadline_ms: float,
    max_cuts: int | None,
    seconds: float,
    solver: str,
) -> tuple[Search, tuple[Exit, ...]]:
    parts = {output: up_to(problem, output) for output in accuracies}
    settings = max_cuts, seconds / len(parts), solver
    searches = {output: attempt(part, "latency", *settings) for output, part in parts.items()}
    fastest = min(searches, key=lambda output: searches[output].value)
    if not searches[fastest].best:
        solve(parts[fastest], "latency", *settings)  # for its error
    in_time = [output for output, search in searches.items() if search.value <= deadline_ms]
    if not in_time:
        raise ClusterError(
            f"No exit meets the deadline of {deadline_ms:g} ms. The fastest, '{fastest}', takes "
            f"{searches[fastest].value:.4g} ms. Allow that, or use faster hosts or links."
        )
    chosen = max(in_time, key=lambda output: (accuracies[output], -searches[output].value))
    exits = (Exit(x, accuracies[x], y.value if y.best else None) for x, y in searches.items())
    return searches[chosen], tuple(exits)
