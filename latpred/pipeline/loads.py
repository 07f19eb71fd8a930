"""How busy the stages and links were between two of the workers' reports."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from latpred.agent.worker.sockets import Header

_ENOUGH_BYTES = 16 << 10


@dataclass(frozen=True)
class StageLoad:
    stage: int
    host: str
    load: float  # the share of the time that it was busy
    ms: float | None  # for each frame


@dataclass(frozen=True)
class LinkLoad:
    sender: str
    receiver: str
    load: float
    mbps: float | None  # while it was busy; None if it carried too little to tell
    planned_mbps: float | None = None


def growth(before: Mapping[str, float] | None, after: Mapping[str, float]) -> dict[str, float]:
    """Totals that have begun afresh count from zero."""
    is_afresh = not before or before["busy_s"] > after["busy_s"]
    return {key: x - (0 if is_afresh or not before else before[key]) for key, x in after.items()}


def mbps_of(grown: Mapping[str, float]) -> float | None:
    if grown["timed_bytes"] < _ENOUGH_BYTES or grown["timed_s"] <= 0:
        return None
    return grown["timed_bytes"] * 8 / grown["timed_s"] / 1e6


def stage_loads(host: str, before: Header, after: Header) -> Iterator[StageLoad]:
    earlier = before.get("stages", {}) if before.get("epoch") == after.get("epoch") else {}
    for number, totals in after.get("stages", {}).items():
        grown = growth(earlier.get(number), totals)
        ms = 1000 * grown["busy_s"] / grown["frames"] if grown["frames"] else None
        busy_s = grown["busy_s"] + grown["running_s"]
        yield StageLoad(int(number), host, _share(busy_s, before, after), ms)


def link_loads(host: str, before: Header, after: Header) -> Iterator[LinkLoad]:
    for receiver, totals in after["links"].items():
        grown = growth(before["links"].get(receiver), totals)
        yield LinkLoad(host, receiver, _share(grown["busy_s"], before, after), mbps_of(grown))


def _share(busy_s: float, before: Header, after: Header) -> float:
    return float(min(max(busy_s / max(after["at_s"] - before["at_s"], 1e-6), 0), 1))
