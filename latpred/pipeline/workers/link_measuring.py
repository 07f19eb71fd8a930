"""Times transfers between workers, as a pipeline sends them, and fits a line to each cost."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from latpred.device.registry import Address, stored_address
from latpred.device.target_choice import target_to_run
from latpred.errors import ClusterError, DeviceError
from latpred.pipeline.workers.launching import starts_here
from latpred.pipeline.workers.remote import LinkProbe
from latpred.pipeline.workers.worker_pool import WorkerPool
from latpred.placement.cluster import Cluster, Host
from latpred.placement.io.link_file import MeasuredLink
from latpred.placement.problem import HANDLING_KEYS
from latpred.profiles.target import LOCAL, Target, TargetQuery

SIZES_BYTES = (10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000)
_FEWEST_SIZES, _MOST_REPEATS = 3, 25
_SECONDS_A_SIZE, _LONGEST_S = 1.5, 10
_CLOCK_MS = 1e-3


def measure_cluster_links(
    cluster: Cluster, patience_s: float, on_link: Callable[[str, str], None]
) -> list[MeasuredLink]:
    """Measure each direction of each link."""
    targets = {name: _target_of(name, host) for name, host in cluster.hosts.items()}
    links, threads = [], {name: target.threads or 1 for name, target in targets.items()}
    here = [name for name, host in cluster.hosts.items() if starts_here(host, targets[name])]
    threads |= dict.fromkeys(here, sum(threads[name] for name in here))  # they share the cores
    with closing(WorkerPool(cluster, targets, patience_s)) as pool:
        for error in pool.start_all().values():
            raise error
        for sender, receiver in cluster.links:
            on_link(sender, receiver)
            links.append(_measure_link(pool, sender, receiver, threads))
    return links


def _target_of(name: str, host: Host) -> Target:
    if isinstance(host.speed, TargetQuery):
        return target_to_run(host.speed, stored_address(host.speed.device) or Address(), None)
    if host.worker is None:
        raise ClusterError(
            f"The host '{name}' has only gflops or times, so there is no machine to measure. "
            "Give it a device, or a worker."
        )
    return Target(LOCAL)


def _measure_link(
    pool: WorkerPool, sender: str, receiver: str, threads: Mapping[str, int]
) -> MeasuredLink:
    """The sizes take turns, so that a slow spell of a host falls on them all."""
    before = _probe(pool, sender, receiver, SIZES_BYTES[0])  # it has to connect first
    samples: dict[int, list[tuple[float, float, float]]] = {}

    def sample(size_bytes: int) -> None:
        nonlocal before
        now = _probe(pool, sender, receiver, size_bytes)
        sender_s = now.sender_cpu_s - before.sender_cpu_s
        receiver_s = now.receiver_cpu_s - before.receiver_cpu_s
        samples.setdefault(size_bytes, []).append((now.seconds, sender_s, receiver_s))
        before = now

    for size in (0, *SIZES_BYTES):
        largest = max(samples, default=0)
        if len(samples) > _FEWEST_SIZES and samples[largest][0][0] * size / largest > _LONGEST_S:
            break
        sample(size)
    for _ in range(_MOST_REPEATS - 1):
        for size, own in samples.items():
            if sum(seconds for seconds, *_ in own) < _SECONDS_A_SIZE:
                sample(size)
    typical = {size: (1000 * np.median(own, axis=0)).tolist() for size, own in samples.items()}
    answer_ms = typical.pop(0)[0] / 2  # each time includes the acknowledgement's way back
    times = [(size, max(ms - answer_ms, ms / 2)) for size, (ms, *_) in typical.items()]
    handling: list[float] = []
    for end, host in enumerate((sender, receiver), 1):
        each_ms, per_byte = _line([(size, ms[end]) for size, ms in typical.items()])
        has_spare_core = pool.remotes[host].cores > threads[host]
        handling += (0.0, 0.0) if has_spare_core else (each_ms, per_byte * 1e6)
    link = fitted_link(sender, receiver, times)
    return replace(link, **dict[str, Any](zip(HANDLING_KEYS, handling, strict=True)))


def fitted_link(sender: str, receiver: str, times_ms: Sequence[tuple[int, float]]) -> MeasuredLink:
    """Fit a delay and a bandwidth."""
    sizes, taken = np.array(times_ms, float).T
    delay_ms, per_byte = _line(times_ms)
    misses = delay_ms + per_byte * sizes - taken
    r_squared = 1 - (misses**2).sum() / max(((taken - taken.mean()) ** 2).sum(), 1e-30)
    mbps, worst = 1 / max(per_byte * 125, 1e-6), float(abs(misses / taken).max())
    return MeasuredLink(sender, receiver, mbps, delay_ms, float(r_squared), worst, tuple(times_ms))


def _line(times_ms: Sequence[tuple[int, float]]) -> tuple[float, float]:
    """Per transfer and per byte. It minimises the relative error, so that small sizes count."""
    from scipy.optimize import nnls

    sizes, taken = np.array(times_ms, float).T
    terms = np.stack([np.ones_like(sizes), sizes / 1e6], axis=1)
    each, per_mb = nnls(terms / taken.clip(_CLOCK_MS)[:, None], np.sign(taken))[0]
    return float(each), float(per_mb) / 1e6


def _probe(pool: WorkerPool, sender: str, receiver: str, size_bytes: int) -> LinkProbe:
    remote = pool.remotes[sender]

    def is_done() -> bool:
        link = remote.stats[-1]["links"].get(receiver) if remote.stats else None
        if link and link["stalled_s"] > pool.patience_s:
            raise DeviceError(
                f"Nothing gets from {sender} to {receiver}. Give '{receiver}' an 'address' that "
                f"'{sender}' can reach, and check the firewall."
            )
        return remote.probed is not None

    remote.probed = None
    pool.tell(sender, {"kind": "probe", "to": receiver, "size_bytes": size_bytes})
    pool.wait(is_done)
    assert remote.probed is not None
    return remote.probed
