"""Neurosurgeon's search (Kang et al., 2017): try every cut between a device and a server."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from math import inf

from latpred.placement.encoding_choice import Loads, choose_encodings
from latpred.placement.problem import LOSS, Objective, Problem, Route, Unit
from latpred.placement.solvers.search import Search

_MOST_ENCODED = 32  # tensors at one cut; the rest count as raw, to keep a wide graph quick


@dataclass(frozen=True)
class Cut:
    """The first `units_on_device` units run on the device, and the rest on the server."""

    units_on_device: int
    after: str | None  # the last unit on the device
    device_ms: float
    transfer_ms: float
    server_ms: float
    sent_bytes: int  # both ways
    fits_memory: bool
    period_ms: float
    energy_mj: float | None
    encodings: tuple[str, ...] = ()  # of what is sent, other than raw
    coding_ms: float = 0.0  # the part of `transfer_ms` that encodes and decodes

    @property
    def latency_ms(self) -> float:
        return self.device_ms + self.transfer_ms + self.server_ms


class _Traffic:
    """What crosses one direction of the link at each cut, summed in linear time."""

    def __init__(self, cuts: int) -> None:
        self._bytes, self._tensors = [0] * (cuts + 1), [0] * (cuts + 1)

    def add(self, size_bytes: int, first_cut: int, last_cut: int) -> None:
        for changes, amount in ((self._bytes, size_bytes), (self._tensors, 1)):
            changes[first_cut] += amount
            changes[last_cut + 1] -= amount

    def by_cut(self) -> list[tuple[int, int]]:
        return list(zip(accumulate(self._bytes), accumulate(self._tensors), strict=True))


def _held_bytes(units: Sequence[Unit]) -> list[int]:
    """The weights of no unit, of the first, of the first two, and so on."""
    held, seen = [0], set[str]()
    for unit in units:
        held.append(held[-1] + sum(n for name, n in unit.weights.items() if name not in seen))
        seen.update(unit.weights)
    return held


def candidate_cuts(problem: Problem, objective: Objective = "latency") -> list[Cut]:
    """Every cut that the links and pins allow, from all on the server to all on the device."""
    device, server = problem.two_hosts()
    units, count = problem.units, len(problem.units)
    made_by = {tensor: index for index, unit in enumerate(units) for tensor in unit.outputs}
    last_read = {tensor: index for index, unit in enumerate(units) for tensor in unit.inputs}
    up, down = _Traffic(count + 1), _Traffic(count + 1)
    for tensor in set(problem.outputs):
        if problem.sink == server:
            last_read[tensor] = count
        else:
            down.add(problem.tensors[tensor], 0, made_by.get(tensor, -1))
    begins, ends = defaultdict(list), defaultdict(list)  # the tensors with encodings, by cut
    for tensor, reader in last_read.items():
        up.add(problem.tensors[tensor], first := made_by.get(tensor, -1) + 1, reader)
        if tensor in problem.encodings:
            begins[first].append(tensor)
            ends[reader + 1].append(tensor)

    device_ms = [0.0, *accumulate(unit.ms.get(device, inf) for unit in units)]
    server_ms = [0.0, *accumulate(unit.ms.get(server, inf) for unit in reversed(units))][::-1]
    on_device, on_server = _held_bytes(units), _held_bytes(units[::-1])[::-1]
    routes = (device, server), (server, device)
    has_power, together, cuts = problem.has_power, problem.slowdowns((device, server)), []
    free: dict[str, list[Route]] = {}
    for k, traffic in enumerate(zip(up.by_cut(), down.by_cut(), strict=True)):
        free |= {tensor: [routes[0]] for tensor in begins.get(k, ())}
        for tensor in ends.get(k, ()):
            del free[tensor]
        sent = {route: x for route, x in zip(routes, traffic, strict=True) if x[1]}
        if k > count or sent.keys() - problem.links.keys() or inf in (device_ms[k], server_ms[k]):
            continue
        busy_ms, encodings = {device: device_ms[k], server: server_ms[k]}, dict[str, str]()
        slowdowns = together if 0 < k < count else {}
        if free:
            some = dict(islice(free.items(), _MOST_ENCODED))
            loads = _loads(problem, busy_ms, sent, slowdowns)
            encodings, _ = choose_encodings(problem, objective, some, loads, slowdowns)
        for tensor, name in encodings.items():
            way, (size, tensors) = problem.encoded(tensor, name), sent[routes[0]]
            sent[routes[0]] = size - problem.tensors[tensor] + way.size_bytes, tensors
            busy_ms = {x: busy_ms[x] + ms for x, ms in way.coding_ms(routes[:1]).items()}
        used = [(problem.links[route], *x) for route, x in sent.items()]
        microjoules = sum(ms * problem.power_mw.get(host, 0) for host, ms in busy_ms.items())
        microjoules += sum(link.busy_ms(size) * link.power_mw for link, size, _ in used)
        coding_ms = (busy_ms[device] - device_ms[k]) + (busy_ms[server] - server_ms[k])
        cut = Cut(
            units_on_device=k,
            after=units[k - 1].name if k else None,
            device_ms=device_ms[k],
            transfer_ms=sum((link.transfer_ms(*x) for link, *x in used), coding_ms),
            server_ms=server_ms[k],
            sent_bytes=sum(size for _, size, _ in used),
            fits_memory=on_device[k] <= problem.room_bytes(device, k > 0, k == count)
            and on_server[k] <= problem.room_bytes(server, k == 0, k < count),
            period_ms=max(_loads(problem, busy_ms, sent, slowdowns).values()),
            energy_mj=microjoules / 1000 if has_power else None,
            encodings=tuple(dict.fromkeys(encodings.values())),
            coding_ms=coding_ms,
        )
        cuts.append(cut)
    return cuts


def _loads(
    problem: Problem,
    busy_ms: dict[str, float],
    sent: dict[Route, tuple[int, int]],
    slowdowns: Mapping[str, float],
) -> Loads:
    """`sent` has each link's bytes and tensors."""
    loads: Loads = dict(busy_ms.items())
    for route, (size, tensors) in sent.items():
        loads[route] = problem.links[route].busy_ms(size)
        for host, ms in zip(route, problem.links[route].handling_ms(size, tensors), strict=True):
            loads[host] += ms
    for host in busy_ms:
        loads[host] *= slowdowns.get(host, 1)
    return loads


def two_host_parts(problem: Problem) -> Iterator[Problem]:
    """The source with each other host."""
    for server in problem.hosts:
        if server != problem.source and problem.sink in (problem.source, server):
            memory = {host: problem.memory_bytes[host] for host in (problem.source, server)}
            yield replace(problem, memory_bytes=memory)


def value_of(cut: Cut, objective: Objective) -> float:
    values = {"latency": cut.latency_ms, "throughput": cut.period_ms, "energy": cut.energy_mj}
    return values[objective] or 0.0


def best_cut(cuts: Sequence[Cut], objective: Objective) -> Cut | None:
    """The best that fits. Among equals, the least lossy, and then the most on the device."""
    fitting = (cut for cut in reversed(cuts) if cut.fits_memory)
    return min(
        fitting,
        key=lambda cut: (
            value_of(cut, objective),
            max((LOSS[x] for x in cut.encodings), default=0),
        ),
        default=None,
    )


def solve(search: Search) -> None:
    hosts, count = search.problem.hosts, len(search.problem.units)
    for part in two_host_parts(search.problem):
        if cut := best_cut(candidate_cuts(part, search.objective), search.objective):
            device, server = map(hosts.index, part.two_hosts())
            search.offer([device] * cut.units_on_device + [server] * (count - cut.units_on_device))
