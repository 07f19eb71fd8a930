"""The loads of a placement, kept up to date while its units move."""

from collections.abc import Sequence
from itertools import groupby
from math import inf

from latpred.placement.solvers.numbers import NO_MAKER, Sending
from latpred.placement.solvers.search import Search


class Tally:
    """`loads` has the hosts' and then the links'. `changed` has their values before the moves.

    It guesses each transfer's encoding by itself, so with encodings its loads only guide a search.
    """

    def __init__(self, search: Search, hosts: Sequence[int]) -> None:
        numbers = self._numbers = search.numbers
        count = self._count = len(numbers.hosts)
        self._max_cuts, self._light = search.max_cuts, search.value / 2
        self.hosts = list(hosts)
        self.loads = [0.0] * (count * (1 + count))
        self.changed: dict[int, float] = {}
        self._unlinked = 0
        self._held = [0.0] * count
        self._holders = [[0] * count for _ in numbers.shared_bytes]
        self._stages = [0] * count
        self._needs: list[dict[int, int]] = [{} for _ in numbers.sizes]
        self.cuts = -1
        for host, _ in groupby(hosts):
            self._stage(host, 1)
        for tensor in numbers.results:
            self._need(tensor, numbers.sink, 1)
        for unit, host in enumerate(hosts):
            self._carry(unit, host, 1)

    @property
    def value(self) -> float:
        return sum(self.loads) if self._numbers.adds_up else max(self.loads)

    @property
    def faults(self) -> float:
        """How far it is from a placement that can run."""
        faults: float = self._unlinked + max(self.cuts - self._max_cuts, 0)
        if self._numbers.memory_binds:
            for held, room in zip(self._held, self._numbers.memory, strict=True):
                if held > room:
                    faults += 20 * (held - room) / self._numbers.weight_bytes + 1e-3
        return faults

    def move(self, unit: int, host: int) -> None:
        hosts, old, makes = self.hosts, self.hosts[unit], self._numbers.makes[unit]
        self._carry(unit, old, -1)
        for tensor in makes:
            for needing in self._needs[tensor]:
                self._send(tensor, old, needing, -1)
                self._send(tensor, host, needing, 1)
        hosts[unit] = host
        self._carry(unit, host, 1)
        before = hosts[unit - 1] if unit else None
        if before != old:
            self._stage(old, -1)
        if before != host:
            self._stage(host, 1)
        if unit + 1 < len(hosts) and (after := hosts[unit + 1]) in (old, host):
            self._stage(after, (after == old) - (after == host))

    def _add(self, resource: int, amount: float) -> None:
        if resource not in self.changed:
            self.changed[resource] = self.loads[resource]
        self.loads[resource] += amount

    def _stage(self, host: int, change: int) -> None:
        before = self._stages[host]
        self._stages[host] += change
        self.cuts += change
        if per_stage := self._numbers.per_stage[host]:
            self._add(host, per_stage * (max(before + change, 1) - max(before, 1)))

    def _carry(self, unit: int, host: int, sign: int) -> None:
        numbers = self._numbers
        self._add(host, sign * numbers.compute[unit][host])
        for tensor in numbers.reads[unit]:
            self._need(tensor, host, sign)
        if numbers.memory_binds:
            self._held[host] += sign * numbers.own_bytes[unit]
            for weight in numbers.shares[unit]:
                self._holders[weight][host] += sign
                if self._holders[weight][host] == (sign > 0):
                    self._held[host] += sign * numbers.shared_bytes[weight]

    def _need(self, tensor: int, host: int, sign: int) -> None:
        needs = self._needs[tensor]
        count = needs[host] = needs.get(host, 0) + sign
        if count == (sign > 0):
            maker = self._numbers.maker[tensor]
            origin = self._numbers.source if maker == NO_MAKER else self.hosts[maker]
            self._send(tensor, origin, host, sign)
            if not count:
                del needs[host]

    def _send(self, tensor: int, sender: int, receiver: int, sign: int) -> None:
        numbers = self._numbers
        if sender == receiver:
            return
        if numbers.per_tensor[sender][receiver] == inf:
            self._unlinked += sign
        elif numbers.adds_up or not numbers.loads_hosts:
            cost = numbers.transfer(tensor, sender, receiver)
            self._add(self._count * (1 + sender) + receiver, sign * cost)
        else:
            ways = (numbers.sending(way, sender, receiver) for way in numbers.ways[tensor])
            link, sends, receives = min(ways, key=self._strain)
            self._add(self._count * (1 + sender) + receiver, sign * link)
            self._add(sender, sign * sends)
            self._add(receiver, sign * receives)

    def _strain(self, sending: Sending) -> tuple[float, float]:
        """An encoding is worth the hosts' time only while the link is heavily loaded."""
        return max(*sending, self._light), sending[1] + sending[2]
