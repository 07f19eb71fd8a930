"""Lower bounds that are quick to work out."""

from math import inf

import numpy as np

from latpred.graph.structure import Array
from latpred.placement.solvers.numbers import NO_MAKER, Numbers

_PRICE_ROUNDS = 200
_MOST_STEPS = 20_000_000  # of arithmetic for one bound, which keeps it to a part of a second


def least_remaining(numbers: Numbers) -> list[list[float]]:
    """For a sum: the least that the units after each can add, by the host of that one.

    It counts only the tensors that pass from a unit to the very next, and the first reading of
    an input. The last row is for the start, before any unit.
    """
    if numbers.matrix.size * len(numbers.hosts) > _MOST_STEPS:  # then only the computing
        after = numbers.matrix.min(axis=1)[::-1].cumsum()[::-1].tolist()
        return [[x] * len(numbers.hosts) for x in (*after[1:], 0.0, after[0])]
    per_byte, per_tensor = np.array(numbers.per_byte), np.array(numbers.per_tensor)

    def first_sending(tensor: int) -> Array:
        """By sender and receiver, each in the encoding that suits the two."""
        prices: Array = per_byte * numbers.sizes[tensor]
        for way in numbers.ways[tensor][1:]:
            coded = per_byte * way.size + np.add.outer(way.encode, way.decode)
            prices = np.minimum(prices, coded)
        return np.asarray(prices + per_tensor)

    rest = np.zeros(len(numbers.hosts))
    rows = [rest]
    for unit in reversed(numbers.units):
        onward, handover = rest + numbers.compute[unit], np.zeros_like(per_byte)
        for tensor in numbers.makes[unit]:
            if tensor in numbers.results:
                onward += first_sending(tensor)[:, numbers.sink]
        for tensor in numbers.reads[unit]:
            maker = numbers.maker[tensor]
            if tensor in numbers.results:
                continue
            if maker == NO_MAKER and numbers.readers[tensor][0] == unit:
                onward += first_sending(tensor)[numbers.source]
            elif maker == unit - 1 != NO_MAKER:
                handover += first_sending(tensor)
        rest = (handover + onward).min(axis=1)
        rows.append(rest)
    return [row.tolist() for row in (*rows[-2::-1], rows[-1])]


def host_prices(numbers: Numbers, improve: bool) -> Array:
    """Weights for the hosts' loads. Their weighted mean is a bound on the largest, for any."""
    compute = numbers.matrix
    allowed = np.isfinite(compute)
    fastest = compute.min(axis=1, keepdims=True)
    own = np.where(allowed, compute, 0).sum(axis=0)
    prices = (np.where(allowed, fastest, 0).sum(axis=0) + 1e-300) / (own + 1e-300)
    best, best_bound = prices / prices.sum(), -inf
    for turn in range(min(_PRICE_ROUNDS, _MOST_STEPS // compute.size) if improve else 0):
        prices = prices.clip(1e-12) / prices.sum()
        priced = compute * prices
        chosen = priced.argmin(axis=1)
        if (bound := priced.min(axis=1).sum() / prices.sum()) > best_bound:
            best, best_bound = prices / prices.sum(), bound
        loads = np.bincount(chosen, compute[np.arange(len(chosen)), chosen], len(prices))
        prices = prices * np.exp((loads / max(loads.max(), 1e-300) - 0.5) / (2 + turn))
    positive: Array = best.clip(1e-12)
    return positive


def least_period(numbers: Numbers, max_cuts: int, prices: Array) -> float:
    compute = numbers.matrix
    hosts = min(len(numbers.hosts), max_cuts + 1)
    spread = (compute * prices).min(axis=1).sum() / np.sort(prices)[-hosts:].sum()
    # Of the k · hosts + 1 longest units, some host runs k + 1.
    totals = np.append(0, np.sort(compute.min(axis=1))[::-1].cumsum())
    turns = np.arange((len(compute) - 1) // hosts + 1)
    crowded = totals[turns * hosts + 1] - totals[turns * (hosts - 1)]
    return float(max(spread, crowded.max()))
