"""Measured links, and the file in which a cluster finds them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latpred.errors import ClusterError
from latpred.files import read_versioned_json, write_atomically
from latpred.placement.io.tables import checked_number
from latpred.placement.problem import HANDLING_KEYS, Link

FORMAT = 1
_MOST_BYTES = 20_000_000
_REMEDY = "Measure the links with: latpred links --cluster FILE"


@dataclass(frozen=True)
class MeasuredLink:
    """One direction. `times_ms` has the one-way time of each size in bytes."""

    sender: str
    receiver: str
    mbps: float
    latency_ms: float
    r_squared: float
    worst_error: float  # of the fit at any size, as a share
    times_ms: tuple[tuple[int, float], ...]
    send_ms: float = 0.0  # these four are as in `Link`, and zero for a host with a core to spare
    send_ms_per_mb: float = 0.0
    receive_ms: float = 0.0
    receive_ms_per_mb: float = 0.0

    def to_dict(self) -> dict[str, Any]:
        figures = {k: x for k, x in vars(self).items() if k not in ("sender", "receiver")}
        return {"from": self.sender, "to": self.receiver, **figures}


def links_to_data(links: Sequence[MeasuredLink]) -> dict[str, Any]:
    return {"format": FORMAT, "links": [link.to_dict() for link in links]}


def write_links(links: Sequence[MeasuredLink], path: Path) -> None:
    write_atomically(path, json.dumps(links_to_data(links), indent=1).encode())


def read_link(path: Path, sender: str, receiver: str) -> Link:
    try:
        entries = read_versioned_json(path, FORMAT, _MOST_BYTES, ClusterError).get("links")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise ClusterError(f"Cannot read {path}: {cause}. {_REMEDY}") from None
    wanted = [name.strip().casefold() for name in (sender, receiver)]
    for entry in entries if isinstance(entries, list) else ():
        ends = [entry.get(key) for key in ("from", "to")] if isinstance(entry, dict) else []
        if [str(end).strip().casefold() for end in ends] == wanted:
            where = f"from {sender} to {receiver} in {path}"
            return Link(
                checked_number(entry.get("mbps"), f"'mbps' {where}"),
                checked_number(entry.get("latency_ms"), f"'latency_ms' {where}", least=0),
                **{
                    key: checked_number(entry[key], f"'{key}' {where}", least=0)
                    for key in HANDLING_KEYS
                    if key in entry
                },
            )
    raise ClusterError(f"{path} has no link from {sender} to {receiver}. {_REMEDY}")
