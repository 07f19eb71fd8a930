"""Notices a host that still answers, but whose stage or link has stopped."""

from collections.abc import Collection, Mapping

from latpred.pipeline.workers.worker_pool import HostLostError, WorkerPool

_HUNG_FACTOR = 20  # times a stage's predicted time, on top of the patience


def check_progress(
    pool: WorkerPool, epoch: int, host_ms: Mapping[str, float], ends: Collection[str]
) -> None:
    """A dead link is blamed on a host other than the `ends`, which no plan can do without."""
    for host, remote in pool.remotes.items():
        stats = remote.stats[-1] if remote.stats else None
        if stats is None or stats.get("epoch") != epoch:
            continue
        longest_s = pool.patience_s + _HUNG_FACTOR * host_ms.get(host, 0) / 1000
        if any(stage["running_s"] > longest_s for stage in stats["stages"].values()):
            raise HostLostError(host, f"a stage has spent {longest_s:.3g} s on one frame")
        for other, link in stats["links"].items():
            if link["stalled_s"] > pool.patience_s and other in pool.remotes:
                blamed = host if other in ends and host not in ends else other
                cause = f"nothing gets from {host} to {other}. Check its 'address' and firewall"
                raise HostLostError(blamed, cause)
