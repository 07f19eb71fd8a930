"""How busy the stages and links were between two of the workers' reports."""

from collections.abc import Iterator
from dataclasses import dataclass

from latpred.agent.protocol.pipeline import LinkStats, StageStats, WorkerStats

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


def link_growth(before: LinkStats | None, after: LinkStats) -> LinkStats:
    """Totals that have begun afresh count from zero."""
    if before is None or before["busy_s"] > after["busy_s"]:
        return after
    return {
        "bytes": after["bytes"] - before["bytes"],
        "busy_s": after["busy_s"] - before["busy_s"],
        "timed_bytes": after["timed_bytes"] - before["timed_bytes"],
        "timed_s": after["timed_s"] - before["timed_s"],
        "stalled_s": after["stalled_s"],
    }


def stage_growth(before: StageStats | None, after: StageStats) -> StageStats:
    """Totals that have begun afresh count from zero."""
    if before is None or before["busy_s"] > after["busy_s"]:
        return after
    return {
        "frames": after["frames"] - before["frames"],
        "busy_s": after["busy_s"] - before["busy_s"],
        "cpu_s": after["cpu_s"] - before["cpu_s"],
        "running_s": after["running_s"] - before["running_s"],
    }


def mbps_of(grown: LinkStats) -> float | None:
    """The bandwidth, or None if too little was sent to tell."""
    if grown["timed_bytes"] < _ENOUGH_BYTES or grown["timed_s"] <= 0:
        return None
    return grown["timed_bytes"] * 8 / grown["timed_s"] / 1e6


def stage_loads(host: str, before: WorkerStats, after: WorkerStats) -> Iterator[StageLoad]:
    """The utilisation of each of a host's stages."""
    earlier = before.get("stages", {}) if before.get("epoch") == after.get("epoch") else {}
    for number, totals in after.get("stages", {}).items():
        grown = stage_growth(earlier.get(number), totals)
        ms = 1000 * grown["busy_s"] / grown["frames"] if grown["frames"] else None
        busy_s = grown["busy_s"] + grown["running_s"]
        yield StageLoad(int(number), host, _share(busy_s, before, after), ms)


def link_loads(host: str, before: WorkerStats, after: WorkerStats) -> Iterator[LinkLoad]:
    """The utilisation of each link from a host."""
    for receiver, totals in after["links"].items():
        grown = link_growth(before["links"].get(receiver), totals)
        yield LinkLoad(host, receiver, _share(grown["busy_s"], before, after), mbps_of(grown))


def _share(busy_s: float, before: WorkerStats, after: WorkerStats) -> float:
    return float(min(max(busy_s / max(after["at_s"] - before["at_s"], 1e-6), 0), 1))
