"""Times parcels between workers, as a pipeline sends them, and fits a delay and a bandwidth."""

from collections.abc import Sequence
from statistics import median

import numpy as np

from latpred.errors import DeviceError
from latpred.pipeline.crew import Crew
from latpred.placement.link_file import MeasuredLink

SIZES_BYTES = (10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000, 10_000_000)
_FEWEST_SIZES, _MOST_REPEATS = 3, 15
_SECONDS_A_SIZE, _LONGEST_PARCEL_S = 0.5, 10


def measure_link(crew: Crew, sender: str, receiver: str) -> MeasuredLink:
    """Sizes that would take over ten seconds are left out."""

    def typical_ms(size_bytes: int) -> float:
        times = [_probe_s(crew, sender, receiver, size_bytes)]
        while len(times) < _MOST_REPEATS and sum(times) < _SECONDS_A_SIZE:
            times.append(_probe_s(crew, sender, receiver, size_bytes))
        return median(times) * 1000

    _probe_s(crew, sender, receiver, SIZES_BYTES[0])  # it has to connect first
    answer_ms = typical_ms(0) / 2  # each time includes the acknowledgement's way back
    times: list[tuple[int, float]] = []
    for size in SIZES_BYTES:
        is_enough = len(times) >= _FEWEST_SIZES
        if is_enough and times[-1][1] * size / times[-1][0] > 1000 * _LONGEST_PARCEL_S:
            break
        taken_ms = typical_ms(size)
        times.append((size, max(taken_ms - answer_ms, taken_ms / 2)))
    return fitted_link(sender, receiver, times)


def fitted_link(sender: str, receiver: str, times_ms: Sequence[tuple[int, float]]) -> MeasuredLink:
    """The least relative error, so that small parcels count as much as large ones."""
    from scipy.optimize import nnls

    sizes, taken = np.array(times_ms, float).T
    terms = np.stack([np.ones_like(sizes), sizes * 8 / 1000], axis=1)
    delay_ms, per_mbps = nnls(terms / taken[:, None], np.ones_like(taken))[0]
    misses = terms @ (delay_ms, per_mbps) - taken
    r_squared = 1 - (misses**2).sum() / max(((taken - taken.mean()) ** 2).sum(), 1e-30)
    figures = 1 / max(per_mbps, 1e-6), delay_ms, r_squared, abs(misses / taken).max()
    mbps, latency_ms, r_squared, worst = map(float, figures)
    return MeasuredLink(sender, receiver, mbps, latency_ms, r_squared, worst, tuple(times_ms))


def _probe_s(crew: Crew, sender: str, receiver: str, size_bytes: int) -> float:
    remote = crew.remotes[sender]

    def is_done() -> bool:
        link = remote.figures[-1]["links"].get(receiver) if remote.figures else None
        if link and link["stalled_s"] > crew.patience_s:
            raise DeviceError(
                f"Nothing gets from {sender} to {receiver}. Give '{receiver}' an 'address' that "
                f"'{sender}' can reach, and check the firewall."
            )
        return remote.probed_s is not None

    remote.probed_s = None
    crew.tell(sender, {"kind": "probe", "to": receiver, "size_bytes": size_bytes})
    crew.wait(is_done)
    return remote.probed_s or 0.0
