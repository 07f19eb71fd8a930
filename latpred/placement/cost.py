"""The one cost function that judges every solver's placement."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import inf

from latpred.placement.encoding_choice import Loads, choose_encodings
from latpred.placement.problem import LOSS, Objective, Placement, Problem, Route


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
    encodings: Mapping[str, str] = field(default_factory=dict)  # of the tensors not sent raw
    coding_ms: Mapping[str, float] = field(default_factory=dict)  # to encode and decode, by host
    has_best_encodings: bool = True  # false where there were too many choices to be sure
    slowdowns: Mapping[str, float] = field(default_factory=dict)  # in a stream of frames, by host

    @property
    def busy_ms(self) -> dict[str, float]:
        """Each host's computing, handling, encoding and decoding, in a stream of frames."""
        parts = self.host_ms, self.handling_ms, self.coding_ms
        alone = {x: sum(part.get(x, 0) for part in parts) for hosts in parts for x in hosts}
        return {host: ms * self.slowdowns.get(host, 1) for host, ms in alone.items()}

    @property
    def loss(self) -> list[int]:
        """Of two placements, the one for which this is less loses less."""
        return sorted(map(LOSS.__getitem__, self.encodings.values()), reverse=True)

    @property
    def latency_ms(self) -> float:
        busy_ms = sum(self.host_ms.values()) + sum(self.link_ms.values())
        return busy_ms + self.delay_ms + sum(self.coding_ms.values())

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


def cost_of(
    problem: Problem,
    placement: Placement,
    objective: Objective = "latency",
    encodings: Mapping[str, str] | None = None,
) -> Cost:
    """With the given encodings, or else with the best for the objective."""
    host_ms: dict[str, float] = {}
    held: dict[str, dict[str, int]] = defaultdict(dict)
    faults, stages = [], 0
    for host, grouped in groupby(problem.units, key=lambda unit: placement[unit.name]):
        stages, units = stages + 1, list(grouped)
        before_ms = host_ms[host] + problem.cut_ms.get(host, 0) if host in host_ms else 0.0
        host_ms[host] = before_ms + sum([unit.ms.get(host, 0) for unit in units])
        faults += [f"'{x.name}' cannot run on {host}" for x in units if host not in x.ms][:1]
        for unit in units:
            held[host].update(unit.weights)
    ends = [placement[unit.name] for unit in (problem.units[0], problem.units[-1])]
    faults += [
        f"the weights do not fit the memory of {host}"
        for host, weights in held.items()
        if sum(weights.values()) > problem.room_bytes(host, host == ends[0], host == ends[1])
    ]
    computing = Cost(host_ms, {}, {}, 0.0, 0.0, stages - 1, next(iter(faults), None), {})
    computing = replace(computing, slowdowns=problem.slowdowns(host_ms) if stages > 1 else {})
    transfers = transfers_of(problem, placement)
    return _with_transfers(problem, computing, transfers, objective, encodings)


def single_hosts(problem: Problem, objective: Objective = "latency") -> dict[str, Cost]:
    """The cost on each host that can run it all, the source first. They share most of the work."""
    units, source, sink = problem.units, problem.source, problem.sink
    weight_bytes = sum({name: n for unit in units for name, n in unit.weights.items()}.values())
    made = {tensor for unit in units for tensor in unit.outputs}
    given = [tensor for unit in units for tensor in unit.inputs if tensor not in made]
    costs, columns = {}, dict(zip(problem.hosts, problem.times_ms.T, strict=True))
    for host in sorted(problem.hosts, key=source.__ne__):
        total_ms = sum(columns[host].tolist(), 0.0)
        if total_ms < inf and weight_bytes <= problem.room_bytes(host, True, True):
            needs = [(tensor, (source, host)) for tensor in given]
            needs += [(x, (host if x in made else source, sink)) for x in problem.outputs]
            transfers = [(x, route) for x, route in dict.fromkeys(needs) if route[0] != route[1]]
            computing = Cost({host: total_ms}, {}, {}, 0.0, 0.0, 0, None, {})
            costs[host] = _with_transfers(problem, computing, transfers, objective)
    return {host: cost for host, cost in costs.items() if not cost.fault}


def _with_transfers(
    problem: Problem,
    computing: Cost,
    transfers: list[tuple[str, Route]],
    objective: Objective,
    encodings: Mapping[str, str] | None = None,
) -> Cost:
    """The whole cost, from that of the hosts' computing."""
    fault, sent = computing.fault, defaultdict[str, list[Route]](list)
    for tensor, route in transfers:
        if route in problem.links:
            sent[tensor].append(route)
        else:
            fault = fault or f"no link leads from {route[0]} to {route[1]}"
    computing = replace(computing, fault=fault)
    if encodings is None:
        raw = _sending(problem, computing, sent, {})
        if not (free := {x: routes for x, routes in sent.items() if x in problem.encodings}):
            return raw
        loads: Loads = dict([*raw.busy_ms.items(), *raw.link_ms.items()])
        encodings, is_best = choose_encodings(problem, objective, free, loads, raw.slowdowns)
        computing = replace(computing, has_best_encodings=is_best)
    return _sending(problem, computing, sent, {x: encodings[x] for x in sent if x in encodings})


def _sending(
    problem: Problem, computing: Cost, sent: Mapping[str, list[Route]], encodings: Mapping[str, str]
) -> Cost:
    sent_bytes: dict[Route, int] = defaultdict(int)
    delay_ms, handling_ms, coding_ms = 0.0, dict[str, float](), dict[str, float]()
    for tensor, routes in sent.items():
        way = problem.encoded(tensor, encodings.get(tensor, "raw"))
        _add(coding_ms, way.coding_ms(routes).items())
        for route in routes:
            link = problem.links[route]
            sent_bytes[route] += way.size_bytes
            delay_ms += link.delay_ms(way.size_bytes)
            _add(handling_ms, zip(route, link.handling_ms(way.size_bytes), strict=True))
    link_ms = {route: problem.links[route].busy_ms(size) for route, size in sent_bytes.items()}
    working = (*computing.host_ms.items(), *coding_ms.items())
    microjoules = sum(ms * problem.power_mw.get(host, 0) for host, ms in working)
    microjoules += sum(ms * problem.links[route].power_mw for route, ms in link_ms.items())
    return replace(
        computing,
        link_ms=link_ms,
        sent_bytes=dict(sent_bytes),
        delay_ms=delay_ms,
        energy_mj=microjoules / 1000,
        handling_ms=handling_ms,
        encodings=encodings,
        coding_ms=coding_ms,
    )


def _add(totals_ms: dict[str, float], parts: Iterable[tuple[str, float]]) -> None:
    for host, ms in parts:
        if ms:
            totals_ms[host] = totals_ms.get(host, 0) + ms
