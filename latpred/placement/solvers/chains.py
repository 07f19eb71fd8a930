"""Dynamic programming over unbroken stages, one for each host, in a few orders of the hosts.

It prices all that crosses a cut on the link between the two stages, so it only proposes.
"""

from functools import reduce
from math import inf
from random import Random

import numpy as np

from latpred.graph.structure import Array
from latpred.placement.solvers.numbers import Numbers
from latpred.placement.solvers.search import Search

_MOST_POSITIONS = 400


def solve(search: Search, random_orders: int = 0) -> None:
    numbers, random = search.numbers, Random(0)
    chains, hosts = _Chains(search), list(numbers.hosts)
    by_speed = sorted(hosts, key=numbers.matrix.clip(None, 1e12).sum(axis=0).tolist().__getitem__)
    orders = [_walk(numbers, by_speed), [*(x for x in by_speed if x != numbers.sink), numbers.sink]]
    orders += [_walk(numbers, random.sample(hosts, len(hosts))) for _ in range(random_orders)]
    end = search.share(0.2)
    for order in dict.fromkeys(map(tuple, orders)):
        if found := chains.best(order):
            search.offer(found)
        if search.is_proven or search.share(0) > end:
            return


def _walk(numbers: Numbers, preferred: list[int]) -> list[int]:
    """From the source along links, where there are any."""
    order, rest = [numbers.source], [host for host in preferred if host != numbers.source]
    while rest:
        order.append(min(rest, key=lambda host: numbers.per_tensor[order[-1]][host] == inf))
        rest.remove(order[-1])
    return order


class _Chains:
    def __init__(self, search: Search) -> None:
        numbers = self._numbers = search.numbers
        self._stages = search.max_cuts + 1
        count = len(numbers.units)
        crossing = _crossing(numbers, np.array(numbers.sizes, float))
        stretches = np.array_split(np.arange(1, count), min(max(count - 1, 1), _MOST_POSITIONS))
        thinnest = [x[crossing[x].argmin()] for x in stretches if len(x)]
        self._positions = np.array([0, *thinnest, count])
        self._crosses = crossing[self._positions] > 0
        # With all tensors raw, with all in their next encoding, and so on: bytes and coding prices.
        free = np.zeros(len(numbers.hosts))
        self._sent: list[tuple[Array, ...]] = [(crossing[self._positions], free, free)]
        for rank in range(1, max(map(len, numbers.ways), default=0)):
            ways = [own[min(rank, len(own) - 1)] for own in numbers.ways]
            parts = zip(*((way.size, way.encode, way.decode) for way in ways), strict=True)
            totals = (_crossing(numbers, np.array(x, float))[self._positions].T for x in parts)
            self._sent.append(tuple(totals))
        compute = numbers.matrix
        sums, barred, weights = (
            np.insert(values.cumsum(axis=0), 0, 0, axis=0)[self._positions]
            for values in (
                np.where(compute < inf, compute, 0),
                compute == inf,
                np.array(numbers.own_bytes, float),
            )
        )
        empty = self._positions <= self._positions[:, None]
        self._spans = [
            np.where(
                empty
                | (barred[:, host] > barred[:, host, None])
                | (weights - weights[:, None] > self._rooms(host)),
                inf,
                sums[:, host] - sums[:, host, None],
            )
            for host in numbers.hosts
        ]

    def _rooms(self, host: int) -> Array | float:
        """By where its stage begins and ends."""
        if not (rooms := self._numbers.end_rooms[host]):
            return self._numbers.memory[host]
        begins, ends = self._positions == 0, self._positions == self._positions[-1]
        return np.asarray(np.array(rooms)[begins[:, None] + 2 * ends])

    def best(self, order: tuple[int, ...]) -> list[int]:
        numbers = self._numbers
        join = np.add if numbers.adds_up else np.maximum
        counts = self._stages if self._stages < len(order) else 1  # of stages, if they matter
        start = np.full((counts, len(self._positions)), inf)
        start[0, 0] = 0
        # By host: the least cost of having the units before each position done, and ready for the
        # next stage, by the number of stages so far.
        senders, ready, steps = [numbers.source], [start], []
        finish = inf, 0, 0
        for place, host in enumerate(order):
            pairs = zip(senders, ready, strict=True)
            arrivals = np.array([join(cost, self._handover(x, host)) for x, cost in pairs])
            totals = join(arrivals.min(axis=0)[:, :, None], self._spans[host])
            steps.append((arrivals.argmin(axis=0), totals.argmin(axis=1)))
            done = totals.min(axis=1)
            ends = join(done[:, -1], self._handover(host, numbers.sink)[-1])
            finish = min(finish, (float(ends.min()), place, int(ends.argmin())))
            senders.append(host)
            ready.append(np.vstack([start[:1] + inf, done[:-1]]) if counts > 1 else done)
        value, place, before = finish
        hosts, end = np.zeros(len(numbers.units), int), len(self._positions) - 1
        while value < inf and end:
            sender_of, begin_of = steps[place]
            begin = begin_of[before, end]
            hosts[self._positions[begin] : self._positions[end]] = order[place]
            place, before, end = sender_of[before, begin] - 1, max(before - 1, 0), begin
        return list(hosts.tolist()) if value < inf else []

    def _handover(self, sender: int, receiver: int) -> Array:
        numbers = self._numbers
        if sender == receiver:
            return np.zeros(len(self._positions))
        join = np.add if numbers.adds_up else np.maximum
        costs = (
            join(size * numbers.per_byte[sender][receiver], join(encode[sender], decode[receiver]))
            for size, encode, decode in self._sent
        )
        cost = reduce(np.minimum, costs) + numbers.per_tensor[sender][receiver]
        return np.where(self._crosses, cost, 0)


def _crossing(numbers: Numbers, amounts: Array) -> Array:
    """At each position, the sum of the amounts of the tensors that cross a cut there."""
    count = len(numbers.units)
    lasts = [count if t in numbers.results else x[-1] for t, x in enumerate(numbers.readers)]
    changes = np.zeros((count + 2, *amounts.shape[1:]))
    np.add.at(changes, np.array(numbers.maker, int) + 1, amounts)
    np.subtract.at(changes, np.array(lasts, int) + 1, amounts)
    return np.asarray(changes.cumsum(axis=0)[:-1].clip(0))
