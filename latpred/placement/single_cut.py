"""Neurosurgeon's search (Kang et al., 2017): try every cut between a device and a server."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from latpred.errors import ClusterError
from latpred.placement.problem import Placement, Problem, Unit


@dataclass(frozen=True)
class Cut:
    """The first `units_on_device` units run on the device, and the rest on the server."""

    units_on_device: int
    after: str | None  # the last unit on the device
    device_ms: float
    transfer_ms: float
    server_ms: float
    sent_bytes: int  # both ways
    fits_memory: bool

    @property
    def latency_ms(self) -> float:
        return self.device_ms + self.transfer_ms + self.server_ms


class _Traffic:
    """What crosses one direction of the link at each cut, summed in linear time."""

    def __init__(self, cuts: int) -> None:
        self._bytes, self._tensors = [0] * (cuts + 1), [0] * (cuts + 1)

    def add(self, size_bytes: int, first_cut: int, last_cut: int) -> None:
        for changes, amount in ((self._bytes, size_bytes), (self._tensors, 1)):
            changes[first_cut] += amount
            changes[last_cut + 1] -= amount

    def by_cut(self) -> list[tuple[int, int]]:
        return list(zip(accumulate(self._bytes), accumulate(self._tensors), strict=True))


def _held_bytes(units: Sequence[Unit]) -> list[int]:
    """The weights of no unit, of the first, of the first two, and so on."""
    held, seen = [0], set[str]()
    for unit in units:
        held.append(held[-1] + sum(n for name, n in unit.weights.items() if name not in seen))
        seen.update(unit.weights)
    return held


def candidate_cuts(problem: Problem) -> list[Cut]:
    """Every cut, from all on the server to all on the device."""
    device, server = problem.two_hosts()
    units, count = problem.units, len(problem.units)
    made_by = {tensor: index for index, unit in enumerate(units) for tensor in unit.outputs}
    last_read = {tensor: index for index, unit in enumerate(units) for tensor in unit.inputs}
    up, down = _Traffic(count + 1), _Traffic(count + 1)
    for tensor in set(problem.outputs):
        if problem.sink == server:
            last_read[tensor] = count
        else:
            down.add(problem.tensors[tensor], 0, made_by.get(tensor, -1))
    for tensor, reader in last_read.items():
        up.add(problem.tensors[tensor], made_by.get(tensor, -1) + 1, reader)

    device_ms = [0.0, *accumulate(unit.ms[device] for unit in units)]
    server_ms = [0.0, *accumulate(unit.ms[server] for unit in reversed(units))][::-1]
    on_device, on_server = _held_bytes(units), _held_bytes(units[::-1])[::-1]
    uplink, downlink = problem.links[device, server], problem.links[server, device]
    sent, returned, memory = up.by_cut(), down.by_cut(), problem.memory_bytes
    return [
        Cut(
            units_on_device=k,
            after=units[k - 1].name if k else None,
            device_ms=device_ms[k],
            transfer_ms=uplink.transfer_ms(*sent[k]) + downlink.transfer_ms(*returned[k]),
            server_ms=server_ms[k],
            sent_bytes=sent[k][0] + returned[k][0],
            fits_memory=on_device[k] <= memory[device] and on_server[k] <= memory[server],
        )
        for k in range(count + 1)
    ]


def best_cut(problem: Problem, cuts: list[Cut]) -> Cut:
    """The fastest that fits. Among equals, the one that keeps most on the device."""
    fitting = [cut for cut in reversed(cuts) if cut.fits_memory]
    if not fitting:
        weights_mb = _held_bytes(problem.units)[-1] / 1e6
        limits = ", ".join(
            f"{host} {size / 1e6:g} MB" for host, size in problem.memory_bytes.items()
        )
        raise ClusterError(
            f"No cut fits the model's {weights_mb:.1f} MB of weights into the hosts' memory "
            f"({limits}). Raise memory_mb, or use a smaller model."
        )
    return min(fitting, key=lambda cut: cut.latency_ms)


def placement_of(problem: Problem, cut: Cut) -> Placement:
    hosts = problem.two_hosts()
    return {unit.name: hosts[i >= cut.units_on_device] for i, unit in enumerate(problem.units)}
