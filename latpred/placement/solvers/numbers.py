"""A problem as lists by index, priced for one objective."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np

from latpred.placement.problem import Encoded, Link, Objective, Problem

NO_MAKER = -1
Held = tuple[tuple[float, ...], int, int]  # each host's bytes, its shared weights, the first host
Sending = tuple[float, float, float]  # what it adds to the link, the sender and the receiver


@dataclass(frozen=True)
class Way:
    """A tensor in one encoding, with the prices of encoding and decoding it by host."""

    size: int
    encode: Sequence[float]
    decode: Sequence[float]


class Numbers:
    """A missing link costs infinitely much, and so does a host that cannot run a unit."""

    def __init__(self, problem: Problem, objective: Objective) -> None:
        self.problem, self.adds_up = problem, objective != "throughput"
        hosts, units = problem.hosts, problem.units
        self.hosts, self.units = range(len(hosts)), range(len(units))
        self.source, self.sink = hosts.index(problem.source), hosts.index(problem.sink)
        is_energy = objective == "energy"
        rates = [problem.power_mw.get(host, 0) / 1000 if is_energy else 1 for host in hosts]
        if not self.adds_up:  # too much for a single host, which every search is offered first
            slowdowns = problem.slowdowns(problem.able_hosts)
            rates = [slowdowns.get(host, 1) for host in hosts]
        self._rates = rates
        times_ms = problem.times_ms  # a barred host stays so at a rate of zero
        self.matrix = np.multiply(times_ms, rates, out=times_ms.copy(), where=times_ms < inf)
        self.compute: list[list[float]] = self.matrix.tolist()
        self.per_stage = [problem.cut_ms.get(x, 0) * r for x, r in zip(hosts, rates, strict=True)]
        self.per_byte = [[0.0] * len(hosts) for _ in hosts]
        self.per_tensor = [[0.0 if a == b else inf for b in hosts] for a in hosts]
        self._handled: dict[tuple[int, int], Link] = {}
        for (sender, receiver), link in problem.links.items():
            a, b = hosts.index(sender), hosts.index(receiver)
            self.per_byte[a][b] = link.busy_ms(1) * (link.power_mw / 1000 if is_energy else 1)
            self.per_tensor[a][b] = 0.0
            if objective == "latency":
                self.per_byte[a][b], self.per_tensor[a][b] = link.transfer_ms(1, 0), link.latency_ms
            if not self.adds_up and any(link.handling_ms(1)):
                self._handled[a, b] = link

        needed = dict.fromkeys((*(t for unit in units for t in unit.inputs), *problem.outputs))
        index = {name: number for number, name in enumerate(needed)}
        self.sizes = [problem.tensors[name] for name in needed]
        self.ways = _ways(problem, list(needed), rates)  # raw comes first
        self.has_encodings = any(len(ways) > 1 for ways in self.ways)
        self.loads_hosts = self.has_encodings or bool(self._handled)  # when a tensor is sent
        self.reads = [[index[t] for t in dict.fromkeys(unit.inputs)] for unit in units]
        self.makes = [[index[t] for t in unit.outputs if t in index] for unit in units]
        self.results = {index[name] for name in problem.outputs}
        self.maker = [NO_MAKER] * len(needed)
        self.readers: list[list[int]] = [[] for _ in needed]
        for unit in self.units:
            for tensor in self.makes[unit]:
                self.maker[tensor] = unit
            for tensor in self.reads[unit]:
                self.readers[tensor].append(unit)
        self.given = [tensor for tensor, maker in enumerate(self.maker) if maker == NO_MAKER]

        uses = Counter(name for unit in units for name in unit.weights)
        sizes = {name: size for unit in units for name, size in unit.weights.items()}
        shared = {name: i for i, name in enumerate(x for x in uses if uses[x] > 1)}
        self.shared_bytes = [sizes[name] for name in shared]
        self.shares = [[shared[x] for x in unit.weights if x in shared] for unit in units]
        self.own_bytes = [sum(n for x, n in u.weights.items() if x not in shared) for u in units]
        self.weight_bytes = sum(sizes.values())
        self.memory = [x if x < self.weight_bytes else inf for x in problem.memory_bytes.values()]
        self.memory_binds = min(self.memory) < inf or bool(problem.end_rooms)
        self.end_rooms = [tuple(problem.end_rooms.get(host, ())) for host in hosts]

    def holding(self, held: Held, unit: int, host: int) -> Held | None:
        """After the host takes the next unit, or None if that leaves some host too little room."""
        sizes, shared, first = held
        first, rooms = host if unit == 0 else first, self.end_rooms
        if self.memory[host] < inf or rooms[host]:
            size = sizes[host] + self.own_bytes[unit]
            for weight in self.shares[unit]:
                bit = 1 << weight * len(sizes) + host
                size += 0 if shared & bit else self.shared_bytes[weight]
                shared |= bit
            sizes = (*sizes[:host], size, *sizes[host + 1 :])
        if sizes[host] > (max(rooms[host][host == first :: 2], default=self.memory[host])):
            return None
        for x in self.hosts if unit == self.units[-1] else ():
            if rooms[x] and sizes[x] > rooms[x][(x == first) + 2 * (x == host)]:
                return None
        return sizes, shared, first

    def transfer(self, tensor: int, sender: int, receiver: int, holders: int = 0) -> float:
        """For a sum: what it adds to send a tensor that the hosts in a mask have already.

        One encoding serves all receivers, so a further one may change the best. These add up to
        the exact price in any order.
        """
        per_byte, per_tensor = self.per_byte[sender], self.per_tensor[sender][receiver]
        if len(ways := self.ways[tensor]) == 1 or sender == receiver:
            return self.sizes[tensor] * per_byte[receiver] + per_tensor
        holders &= ~(1 << sender)
        earlier = [host for host in self.hosts if holders >> host & 1] if holders else []
        before = after = inf
        for way in ways:
            price = way.encode[sender]
            for host in earlier:
                price += way.size * per_byte[host] + way.decode[host]
            before = min(before, price)
            after = min(after, price + way.size * per_byte[receiver] + way.decode[receiver])
        return after - before + per_tensor

    def sending(self, way: Way, sender: int, receiver: int, encodes: bool = True) -> Sending:
        link = self._handled.get((sender, receiver))
        sends, receives = link.handling_ms(way.size) if link else (0.0, 0.0)
        return (
            way.size * self.per_byte[sender][receiver] + self.per_tensor[sender][receiver],
            sends * self._rates[sender] + way.encode[sender] * encodes,
            receives * self._rates[receiver] + way.decode[receiver],
        )

    @cached_property
    def earlier_twin(self) -> list[int | None]:
        """For each host, the latest one before it that could take its place in every respect."""

        links = [[self._handled.get((a, b), Link(1)) for b in self.hosts] for a in self.hosts]
        handled = [[(x.handling_ms(0), x.handling_ms(10**6)) for x in row] for row in links]
        distinct = {id(way): way for ways in self.ways for way in ways[1:]}.values()
        rows = [
            self._rates,
            *self.compute,
            *(row for way in distinct for row in (way.encode, way.decode)),
        ]
        tables: tuple[Sequence[Sequence[object]], ...] = self.per_byte, self.per_tensor, handled

        def is_twin(a: int, b: int) -> bool:
            swap = [{a: b, b: a}.get(host, host) for host in self.hosts]
            return (
                {a, b}.isdisjoint((self.source, self.sink))
                and (self.memory[a], self.per_stage[a]) == (self.memory[b], self.per_stage[b])
                and self.end_rooms[a] == self.end_rooms[b]
                and all(row[a] == row[b] for row in rows)
                and all(
                    table[a][x] == table[b][swap[x]] and table[x][a] == table[swap[x]][b]
                    for table in tables
                    for x in self.hosts
                )
            )

        return [next((a for a in reversed(range(b)) if is_twin(a, b)), None) for b in self.hosts]


def _ways(problem: Problem, tensors: list[str], rates: Sequence[float]) -> list[list[Way]]:
    """Tensors of one shape share their encodings, so each is priced once."""
    by_host, free = list(zip(problem.hosts, rates, strict=True)), [0.0] * len(rates)
    known: dict[int, Way] = {}

    def way_of(given: Encoded) -> Way:
        if id(given) not in known:
            times = given.encode_ms, given.decode_ms
            prices = ([ms.get(host, 0) * rate for host, rate in by_host] for ms in times)
            known[id(given)] = Way(given.size_bytes, *prices)
        return known[id(given)]

    return [
        [Way(problem.tensors[x], free, free), *map(way_of, problem.encodings.get(x, {}).values())]
        for x in tensors
    ]
