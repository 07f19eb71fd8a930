"""A placement as people read it: its stages, and its busiest part."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby

from latpred.placement.cost import Cost, transfers_of
from latpred.placement.problem import Placement, Problem, Unit


@dataclass(frozen=True)
class Stage:
    """Units that follow each other on one host, and what must be sent to it for them."""

    host: str
    units: tuple[str, ...]
    compute_ms: float
    received_bytes: int
    transfer_ms: float
    weight_bytes: int
    peak_memory_bytes: int | None = None  # None where the host has no profile that can say
    encodings: tuple[str, ...] = ()  # of what it receives, other than raw
    coding_ms: float = 0.0  # the part of `transfer_ms` that encodes and decodes
    kv_cache_bytes: int | None = None  # of a language model's blocks, at the context


@dataclass(frozen=True)
class _Arrival:
    encoding: str
    size_bytes: int
    link_ms: float
    coding_ms: float


def stages_of(
    problem: Problem, placement: Placement, encodings: Mapping[str, str] | None = None
) -> tuple[Stage, ...]:
    """The results' way to the sink is a last stage without units."""
    awaited: dict[str, dict[str, _Arrival]] = defaultdict(dict)
    uncoded = dict(encodings or {})  # the first to receive a tensor waits for its encoding
    for tensor, (sender, receiver) in transfers_of(problem, placement):
        way = problem.encoded(tensor, name := (encodings or {}).get(tensor, "raw"))
        encode_ms = way.encode_ms.get(sender, 0.0) if uncoded.pop(tensor, None) else 0.0
        link_ms = problem.links[sender, receiver].transfer_ms(way.size_bytes)
        coding_ms = encode_ms + way.decode_ms.get(receiver, 0.0)
        awaited[receiver][tensor] = _Arrival(name, way.size_bytes, link_ms, coding_ms)
    stages: list[Stage] = []
    used = set()
    for host, grouped in groupby(problem.units, key=lambda unit: placement[unit.name]):
        units = list(grouped)
        needed = dict.fromkeys(tensor for unit in units for tensor in unit.inputs)
        received = [awaited[host].pop(x) for x in needed if x in awaited[host]]
        cut_ms = problem.cut_ms.get(host, 0) * (host in used)
        stages.append(_stage(host, units, cut_ms, received))
        used.add(host)
    if results := awaited[problem.sink]:
        stages.append(_stage(problem.sink, [], 0.0, list(results.values())))
    return tuple(stages)


def _stage(host: str, units: list[Unit], cut_ms: float, received: list[_Arrival]) -> Stage:
    return Stage(
        host,
        tuple(unit.name for unit in units),
        sum(unit.ms[host] for unit in units) + cut_ms,
        sum(x.size_bytes for x in received),
        sum((x.link_ms + x.coding_ms for x in received), 0.0),
        sum({name: n for unit in units for name, n in unit.weights.items()}.values()),
        encodings=tuple(dict.fromkeys(x.encoding for x in received if x.encoding != "raw")),
        coding_ms=sum((x.coding_ms for x in received), 0.0),
    )


def loads_of(cost: Cost) -> dict[str, float]:
    """Each host's and link's milliseconds for one frame, the busiest first."""
    loads = {**cost.busy_ms, **{f"{a} -> {b}": ms for (a, b), ms in cost.link_ms.items()}}
    return dict(sorted(loads.items(), key=lambda item: -item[1]))
