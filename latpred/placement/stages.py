"""A placement as people read it: its stages, and its busiest part."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby

from latpred.placement.cost import Cost, transfers_of
from latpred.placement.problem import Placement, Problem


@dataclass(frozen=True)
class Stage:
    """Units that follow each other on one host, and what must be sent to it for them."""

    host: str
    units: tuple[str, ...]
    compute_ms: float
    received_bytes: int
    transfer_ms: float
    weight_bytes: int
    peak_memory_bytes: int | None = None  # None where the host has no profile that can say


def stages_of(problem: Problem, placement: Placement) -> tuple[Stage, ...]:
    """The results' way to the sink is a last stage without units."""
    awaited: dict[str, dict[str, float]] = defaultdict(dict)
    for tensor, route in transfers_of(problem, placement):
        awaited[route[1]][tensor] = problem.links[route].transfer_ms(problem.tensors[tensor])
    stages: list[Stage] = []
    used = set()
    for host, grouped in groupby(problem.units, key=lambda unit: placement[unit.name]):
        units = list(grouped)
        needed = dict.fromkeys(tensor for unit in units for tensor in unit.inputs)
        received = {x: awaited[host].pop(x) for x in needed if x in awaited[host]}
        stage = Stage(
            host,
            tuple(unit.name for unit in units),
            sum(unit.ms[host] for unit in units) + problem.cut_ms.get(host, 0) * (host in used),
            sum(problem.tensors[tensor] for tensor in received),
            sum(received.values(), 0.0),
            sum({name: n for unit in units for name, n in unit.weights.items()}.values()),
        )
        stages.append(stage)
        used.add(host)
    if results := awaited[problem.sink]:
        size = sum(problem.tensors[tensor] for tensor in results)
        stages.append(Stage(problem.sink, (), 0.0, size, sum(results.values()), 0))
    return tuple(stages)


def loads_of(cost: Cost) -> dict[str, float]:
    """Each host's and link's milliseconds for one frame, the busiest first."""
    loads = {**cost.busy_ms, **{f"{a} -> {b}": ms for (a, b), ms in cost.link_ms.items()}}
    return dict(sorted(loads.items(), key=lambda item: -item[1]))
