"""How much the hosts on one machine slow each other, while each works on another frame."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class MachineShare:
    """One host's place on a machine."""

    machine: str
    cores: float  # of the machine
    threads: float  # of the host
    neighbours: float = 1.0  # the factor on its times while all the other cores are busy


Machines = Mapping[str, MachineShare]  # by host


def busy_threads(machines: Machines, working: Collection[str]) -> dict[str, float]:
    """By machine."""
    threads: dict[str, float] = defaultdict(float)
    for host, share in machines.items():
        threads[share.machine] += share.threads * (host in working)
    return threads


def crowding(machines: Machines, working: Collection[str]) -> dict[str, float]:
    """The factor on the times of each working host that the other working ones slow."""
    threads, factors = busy_threads(machines, working), {}
    for host, own in machines.items():
        total = threads[own.machine]
        others_busy = min((total - own.threads) / max(own.cores - own.threads, 1), 1)
        taking_turns = max(total / max(own.cores, own.threads), 1)
        factors[host] = (1 + others_busy * (own.neighbours - 1)) * taking_turns
    return {host: x for host, x in factors.items() if x > 1 and host in working}
