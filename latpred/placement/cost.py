"""The one cost function that judges every solver's placement."""

from collections import Counter
from dataclasses import dataclass

from latpred.placement.problem import Placement, Problem


@dataclass(frozen=True)
class Cost:
    latency_ms: float  # all compute and all transfers
    period_ms: float  # the load of the busiest host or link


def cost_of(problem: Problem, placement: Placement) -> Cost:
    """A tensor is sent once to each other host that needs it, however many units read it there."""
    made_on = {tensor: placement[unit.name] for unit in problem.units for tensor in unit.outputs}
    needs = [(tensor, placement[unit.name]) for unit in problem.units for tensor in unit.inputs]
    needs += [(tensor, problem.sink) for tensor in problem.outputs]
    sent_bytes: Counter[tuple[str, str]] = Counter()
    delay_ms = 0.0
    for tensor, host in dict.fromkeys(needs):
        route = made_on.get(tensor, problem.source), host
        if route[0] != host:
            sent_bytes[route] += problem.tensors[tensor]
            delay_ms += problem.links[route].latency_ms
    loads = [problem.links[route].busy_ms(size) for route, size in sent_bytes.items()]
    loads += [
        sum(unit.ms[host] for unit in problem.units if placement[unit.name] == host)
        for host in problem.memory_bytes
    ]
    return Cost(sum(loads) + delay_ms, max(loads))
