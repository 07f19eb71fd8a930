"""A placement problem: only numbers, which is all that a solver sees."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, compress
from math import inf
from typing import Literal

import numpy as np

from latpred.graph.structure import Array
from latpred.placement.machines import Machines, crowding
from latpred.tensor_encodings import ENCODINGS, INPUT_ENCODINGS

Placement = Mapping[str, str]  # the host of each unit
Route = tuple[str, str]  # a sender and a receiver
Objective = Literal["latency", "throughput", "energy"]
HANDLING_KEYS = ("send_ms", "send_ms_per_mb", "receive_ms", "receive_ms_per_mb")
TOLERANCE = 1e-9  # values that differ by less than this share are equal
LOSS = {name: rank for names in (ENCODINGS, INPUT_ENCODINGS) for rank, name in enumerate(names)}


@dataclass(frozen=True)
class Link:
    """One direction between two hosts."""

    mbps: float
    latency_ms: float = 0.0
    send_mw: float | None = None  # the radio power of its two ends while it carries data
    receive_mw: float | None = None
    # What a tensor takes from the computing at each end, for encrypting and copying.
    send_ms: float | None = None
    send_ms_per_mb: float | None = None
    receive_ms: float | None = None
    receive_ms_per_mb: float | None = None
    latency_ms_per_mb: float = 0.0  # like `latency_ms`, it does not occupy the link

    @property
    def power_mw(self) -> float:
        return (self.send_mw or 0) + (self.receive_mw or 0)

    def busy_ms(self, size_bytes: int) -> float:
        return size_bytes * 8 / (self.mbps * 1000)

    def delay_ms(self, size_bytes: int, tensors: int = 1) -> float:
        return tensors * self.latency_ms + self.latency_ms_per_mb * size_bytes / 1e6

    def transfer_ms(self, size_bytes: int, tensors: int = 1) -> float:
        return self.busy_ms(size_bytes) + self.delay_ms(size_bytes, tensors)

    def handling_ms(self, size_bytes: int, tensors: int = 1) -> tuple[float, float]:
        """The sender's and the receiver's. A transfer's own time already includes both."""
        megabytes = size_bytes / 1e6
        return (
            tensors * (self.send_ms or 0) + megabytes * (self.send_ms_per_mb or 0),
            tensors * (self.receive_ms or 0) + megabytes * (self.receive_ms_per_mb or 0),
        )


@dataclass(frozen=True)
class Unit:
    """Layers that stay together, because some host runs them as one kernel."""

    name: str
    ms: Mapping[str, float]  # by host; one that is left out cannot run it
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: Mapping[str, int]  # bytes by name; a host holds a shared one once
    layers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Encoded:
    """A tensor in one encoding. Its times are by host, and zero for one that is left out."""

    size_bytes: int
    encode_ms: Mapping[str, float] = field(default_factory=dict)
    decode_ms: Mapping[str, float] = field(default_factory=dict)

    def coding_ms(self, routes: Sequence[Route]) -> dict[str, float]:
        """By host. The one sender encodes it once, and each receiver decodes it."""
        decoding = {receiver: self.decode_ms.get(receiver, 0.0) for _, receiver in routes}
        return {routes[0][0]: self.encode_ms.get(routes[0][0], 0.0), **decoding}


Encodings = Mapping[str, Mapping[str, Encoded]]  # by tensor, and by the encoding's name


@dataclass(frozen=True)
class Problem:
    memory_bytes: Mapping[str, float]  # by host; infinite without a limit
    links: Mapping[tuple[str, str], Link]  # by sender and receiver
    units: tuple[Unit, ...]  # in topological order
    tensors: Mapping[str, int]  # bytes; one that no unit makes starts on the source
    outputs: tuple[str, ...]
    source: str
    sink: str
    power_mw: Mapping[str, float] = field(default_factory=dict)  # by host, while it computes
    cut_ms: Mapping[str, float] = field(default_factory=dict)  # for each stage beyond its first
    encodings: Encodings = field(default_factory=dict)  # allowed beside raw; none for an output
    # By host: a factor on its load in any plan with a cut, on top of what `machines` gives.
    shared_slowdown: Mapping[str, float] = field(default_factory=dict)
    # By host, where the first and the last unit take more than their weights: its room with neither
    # of them, with the first, with the last, and with both. None is above its `memory_bytes`.
    end_rooms: Mapping[str, Sequence[float]] = field(default_factory=dict)
    machines: Machines = field(default_factory=dict)  # of the hosts that share one

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(self.memory_bytes)

    @cached_property
    def times_ms(self) -> Array:
        """By unit and host; infinite where the host cannot run the unit."""
        hosts, barred = self.hosts, [inf] * len(self.hosts)
        rows = (map(unit.ms.get, hosts, barred) for unit in self.units)
        return np.fromiter(chain.from_iterable(rows), float).reshape(-1, len(hosts))

    @property
    def able_hosts(self) -> tuple[str, ...]:
        """Those that can run some unit."""
        return tuple(compress(self.hosts, self.times_ms.min(axis=0) < inf))

    @property
    def has_power(self) -> bool:
        ends = (end for link in self.links.values() for end in (link.send_mw, link.receive_mw))
        return bool(self.power_mw) or any(end is not None for end in ends)

    def slowdowns(self, working: Collection[str]) -> dict[str, float]:
        """The factor on each host's load, while these hosts work on a stream of frames."""
        fixed, crowded = self.shared_slowdown, crowding(self.machines, working)
        return {**fixed, **{host: x * fixed.get(host, 1) for host, x in crowded.items()}}

    def only_on(self, hosts: Collection[str]) -> "Problem":
        """The other hosts run nothing, but may still be the source or the sink."""
        units = (replace(x, ms={h: ms for h, ms in x.ms.items() if h in hosts}) for x in self.units)
        return replace(self, units=tuple(units))

    def room_bytes(self, host: str, has_first: bool, has_last: bool) -> float:
        rooms = self.end_rooms.get(host)
        return rooms[has_first + 2 * has_last] if rooms else self.memory_bytes[host]

    def ways_of(self, tensor: str) -> list[str]:
        """The encodings in which it may be sent, the least lossy first."""
        return ["raw", *sorted(self.encodings.get(tensor, ()), key=LOSS.__getitem__)]

    def encoded(self, tensor: str, name: str) -> Encoded:
        return Encoded(self.tensors[tensor]) if name == "raw" else self.encodings[tensor][name]

    def two_hosts(self) -> tuple[str, str]:
        """The device, where inputs appear, and the server."""
        (server,) = (host for host in self.memory_bytes if host != self.source)
        return self.source, server
