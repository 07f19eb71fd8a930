"""Chooses the encoding of each tensor that a placement sends."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import inf

from latpred.placement.problem import TOLERANCE, Objective, Problem, Route

Loads = dict[str | Route, float]  # milliseconds a frame, by host and by link
_MOST_TRIES = 3000  # all choices for seven tensors; pruning stretches that a long way


def choose_encodings(
    problem: Problem,
    objective: Objective,
    sent: Mapping[str, Sequence[Route]],
    raw_loads: Loads,
    slowdowns: Mapping[str, float],
) -> tuple[dict[str, str], bool]:
    """The best for the objective, and among equals the least lossy. Raw tensors are left out.

    `sent` has the routes of tensors that have encodings. `raw_loads` is with all tensors raw.
    The flag is false if there were too many choices to prove these the best.
    """
    names, is_best = {tensor: problem.ways_of(tensor) for tensor in sent}, True
    if objective == "throughput":
        options = [
            [_loads(problem, t, name, sent[t], slowdowns) for name in names[t]] for t in sent
        ]
        picks, is_best = _least_period(options, raw_loads)
    else:
        prices = ([_price(problem, objective, t, x, sent[t]) for x in names[t]] for t in sent)
        picks = [[x <= min(row) * (1 + TOLERANCE) for x in row].index(True) for row in prices]
    return {t: names[t][pick] for t, pick in zip(sent, picks, strict=True) if pick}, is_best


def _price(
    problem: Problem, objective: Objective, tensor: str, name: str, routes: Sequence[Route]
) -> float:
    way, links = problem.encoded(tensor, name), [problem.links[route] for route in routes]
    coding_ms = way.coding_ms(routes)
    if objective == "latency":
        return sum(x.transfer_ms(way.size_bytes, 0) for x in links) + sum(coding_ms.values())
    radios = sum(x.busy_ms(way.size_bytes) * x.power_mw for x in links)
    return radios + sum(ms * problem.power_mw.get(host, 0) for host, ms in coding_ms.items())


def _loads(
    problem: Problem,
    tensor: str,
    name: str,
    routes: Sequence[Route],
    slowdowns: Mapping[str, float],
) -> Loads:
    way = problem.encoded(tensor, name)
    loads: Loads = dict(way.coding_ms(routes).items())
    for route in routes:
        loads[route] = problem.links[route].busy_ms(way.size_bytes)
        for host, ms in zip(route, problem.links[route].handling_ms(way.size_bytes), strict=True):
            loads[host] += ms
    for host in slowdowns.keys() & loads.keys():
        loads[host] *= slowdowns[host]
    return loads


def _least_period(options: list[list[Loads]], raw_loads: Loads) -> tuple[list[int], bool]:
    """Tensors share hosts and links, so their choices are searched together."""
    floors: Loads = defaultdict(float, raw_loads)  # as if each tensor were at its least everywhere
    extras = []
    for ways in options:
        least = {key: min(way[key] for way in ways) for key in ways[0]}
        extras.append([{key: way[key] - least[key] for key in least} for way in ways])
        for key in least:
            floors[key] -= extras[-1][0][key]
    best, limit = _greedy(extras, floors)
    limit *= 1 + TOLERANCE
    stack: list[tuple[tuple[int, ...], Loads]] = [((), floors)]
    for _ in range(_MOST_TRIES):
        if not stack:
            break
        picks, loads = stack.pop()
        if (period := max(loads.values())) > limit:
            continue
        if len(picks) == len(extras):
            best, limit = list(picks), period * (1 - TOLERANCE) if period else -inf
            continue
        for pick, extra in reversed(list(enumerate(extras[len(picks)]))):
            stack.append(((*picks, pick), loads | {x: loads[x] + ms for x, ms in extra.items()}))
    return best, not stack


def _greedy(extras: list[list[Loads]], floors: Loads) -> tuple[list[int], float]:
    """From all raw, lighten what each tensor touches. Then take back the loss that buys nothing."""
    picks, loads = [0] * len(extras), dict(floors)
    for ways in extras:
        loads |= {key: loads[key] + ms for key, ms in ways[0].items()}
    for is_last in (False, False, True):
        enough = max(loads.values()) * (1 + TOLERANCE / 2) if is_last else 0
        for index, ways in enumerate(extras):
            now = ways[picks[index]]
            after = [{x: loads[x] - now[x] + way[x] for x in now} for way in ways]
            peaks = [max(enough, *own.values()) for own in after]
            picks[index] = peaks.index(min(peaks))
            loads |= after[picks[index]]
    return picks, max(loads.values())
