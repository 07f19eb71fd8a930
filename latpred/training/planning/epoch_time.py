"""How long clients need for their steps, when they share a server and perhaps a machine's cores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Stream:
    """One client's steps."""

    steps: float
    cycle_ms: float  # of one step, if nothing is shared
    uses_ms: Mapping[str, float]  # what a step takes of each shared resource
    exchange_ms: float  # for its weights, both ways


def together_ms(streams: Sequence[Stream], capacities: Mapping[str, float]) -> float:
    """The time until all clients end, at fair rates that are found anew whenever one ends."""
    left, now, end = {i: x.steps for i, x in enumerate(streams)}, 0.0, 0.0
    while left:
        rates = _fair_rates({i: streams[i] for i in left}, capacities)
        passing = min(steps / rates[i] for i, steps in left.items())
        now += passing
        for index in list(left):
            left[index] -= rates[index] * passing
            if left[index] <= 1e-9 * streams[index].steps:
                del left[index]
                end = max(end, now + streams[index].exchange_ms)
    return end


def _fair_rates(streams: Mapping[int, Stream], capacities: Mapping[str, float]) -> dict[int, float]:
    """Steps a millisecond. All rise together, until a client's own cycle or a resource stops it."""
    rates, free, rising = dict[int, float](), dict(capacities), dict(streams)
    while rising:
        demand: dict[str, float] = {}
        for stream in rising.values():
            for name, ms in stream.uses_ms.items():
                demand[name] = demand.get(name, 0) + ms
        levels = {name: free[name] / ms for name, ms in demand.items() if ms}
        limits = {
            index: min(1 / x.cycle_ms, *(levels[name] for name, ms in x.uses_ms.items() if ms))
            for index, x in rising.items()
        }
        level = min(limits.values())
        for index in [index for index, limit in limits.items() if limit <= level * (1 + 1e-9)]:
            rates[index] = level
            for name, ms in rising.pop(index).uses_ms.items():
                free[name] -= level * ms
    return rates
