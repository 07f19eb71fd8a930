"""Measured links, and the file in which a cluster finds them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from latpred.errors import ClusterError, cause_of
from latpred.files import read_versioned_json, write_atomically
from latpred.placement.io.tables import NonNegative, Positive, Table
from latpred.placement.problem import Link

FORMAT = 1
_MOST_BYTES = 20_000_000
_REMEDY = "Measure the links with: latpred links --cluster FILE"


@dataclass(frozen=True)
class MeasuredLink:
    """One direction of a link, as measured.

    Args:
        sender: The host that sends.
        receiver: The host that receives.
        mbps: The fitted bandwidth, in Mbit/s.
        latency_ms: The fitted delay of each tensor.
        r_squared: The coefficient of determination of the fit.
        worst_error: The fit's largest relative error at any size.
        times_ms: Pairs of a size in bytes and its one-way time.
        send_ms: The sender's compute time for each tensor. This and the next three are zero for a
            host with a core to spare.
        send_ms_per_mb: The sender's compute time for each megabyte.
        receive_ms: The receiver's compute time for each tensor.
        receive_ms_per_mb: The receiver's compute time for each megabyte.
    """

    sender: str
    receiver: str
    mbps: float
    latency_ms: float
    r_squared: float
    worst_error: float
    times_ms: tuple[tuple[int, float], ...]
    send_ms: float = 0.0
    send_ms_per_mb: float = 0.0
    receive_ms: float = 0.0
    receive_ms_per_mb: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        figures = {k: x for k, x in vars(self).items() if k not in ("sender", "receiver")}
        return {"from": self.sender, "to": self.receiver, **figures}


class _FiguresTable(Table):
    model_config = ConfigDict(extra="ignore")

    mbps: Positive
    latency_ms: NonNegative
    send_ms: NonNegative | None = None
    send_ms_per_mb: NonNegative | None = None
    receive_ms: NonNegative | None = None
    receive_ms_per_mb: NonNegative | None = None


def links_to_data(links: Sequence[MeasuredLink]) -> dict[str, Any]:
    return {"format": FORMAT, "links": [link.to_dict() for link in links]}


def write_links(links: Sequence[MeasuredLink], path: Path) -> None:
    write_atomically(path, json.dumps(links_to_data(links), indent=1).encode())


def read_link(path: Path, sender: str, receiver: str) -> Link:
    try:
        entries = read_versioned_json(path, FORMAT, _MOST_BYTES, ClusterError).get("links")
    except (OSError, ValueError) as error:
        raise ClusterError(f"Cannot read {path}: {cause_of(error)}. {_REMEDY}") from None
    wanted = [name.strip().casefold() for name in (sender, receiver)]
    for entry in entries if isinstance(entries, list) else ():
        ends = [entry.get(key) for key in ("from", "to")] if isinstance(entry, dict) else []
        if [str(end).strip().casefold() for end in ends] == wanted:
            table = _FiguresTable.read(entry, f"the link from {sender} to {receiver} in {path}")
            return Link(**table.model_dump())
    raise ClusterError(f"{path} has no link from {sender} to {receiver}. {_REMEDY}")
