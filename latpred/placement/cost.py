"""The one cost function that judges every solver's placement."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from latpred.placement.problem import Objective, Placement, Problem

Route = tuple[str, str]


@dataclass(frozen=True)
class Cost:
    host_ms: Mapping[str, float]  # the load of each host that runs anything
    link_ms: Mapping[Route, float]
    sent_bytes: Mapping[Route, float]
    delay_ms: float
    energy_mj: float
    cuts: int
    fault: str | None  # why the placement cannot run
    handling_ms: Mapping[str, float]  # of tensors, by host

    @property
    def busy_ms(self) -> dict[str, float]:
        """Each host's computing and handling."""
        own, handling = self.host_ms, self.handling_ms
        return {x: own.get(x, 0) + handling.get(x, 0) for x in (*own, *handling)}

    @property
    def latency_ms(self) -> float:
        return sum(self.host_ms.values()) + sum(self.link_ms.values()) + self.delay_ms

    @property
    def period_ms(self) -> float:
        return max((*self.busy_ms.values(), *self.link_ms.values()), default=0.0)

    def value(self, objective: Objective) -> float:
        """What the objective minimises."""
        if objective == "energy":
            return self.energy_mj
        return self.latency_ms if objective == "latency" else self.period_ms


def transfers_of(problem: Problem, placement: Placement) -> list[tuple[str, Route]]:
    """A tensor is sent once to each other host that needs it, however many units read it there."""
    made_on = {tensor: placement[unit.name] for unit in problem.units for tensor in unit.outputs}
    needs = [(tensor, placement[unit.name]) for unit in problem.units for tensor in unit.inputs]
    needs += [(tensor, problem.sink) for tensor in problem.outputs]
    routes = ((t, (made_on.get(t, problem.source), host)) for t, host in dict.fromkeys(needs))
    return [(tensor, route) for tensor, route in routes if route[0] != route[1]]


def cost_of(problem: Problem, placement: Placement) -> Cost:
    host_ms: dict[str, float] = {}
    held: dict[str, dict[str, int]] = defaultdict(dict)
    faults, stages = [], 0
    for host, units in groupby(problem.units, key=lambda unit: placement[unit.name]):
        stages += 1
        total_ms = host_ms[host] + problem.cut_ms.get(host, 0) if host in host_ms else 0.0
        for unit in units:
            if host not in unit.ms:
                faults.append(f"'{unit.name}' cannot run on {host}")
            total_ms += unit.ms.get(host, 0)
            held[host].update(unit.weights)
        host_ms[host] = total_ms
    faults += [
        f"the weights do not fit the memory of {host}"
        for host, weights in held.items()
        if sum(weights.values()) > problem.memory_bytes[host]
    ]
    sent_bytes: dict[Route, int] = defaultdict(int)
    delay_ms, handling_ms = 0.0, dict[str, float]()
    for tensor, route in transfers_of(problem, placement):
        if route in problem.links:
            sent_bytes[route] += problem.tensors[tensor]
            delay_ms += problem.links[route].latency_ms
            ends_ms = problem.links[route].handling_ms(problem.tensors[tensor])
            for host, ms in zip(route, ends_ms, strict=True):
                if ms:
                    handling_ms[host] = handling_ms.get(host, 0) + ms
        else:
            faults.append(f"no link leads from {route[0]} to {route[1]}")
    link_ms = {route: problem.links[route].busy_ms(size) for route, size in sent_bytes.items()}
    microjoules = sum(ms * problem.power_mw.get(host, 0) for host, ms in host_ms.items())
    microjoules += sum(ms * problem.links[route].power_mw for route, ms in link_ms.items())
    fault, energy_mj = next(iter(faults), None), microjoules / 1000
    return Cost(
        host_ms, link_ms, dict(sent_bytes), delay_ms, energy_mj, stages - 1, fault, handling_ms
    )
