"""Turns traced networks into kernel times to learn from."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from latpred.device.runner import Visit
from latpred.fusion.kernel import Kernel
from latpred.fusion.search import Grouping
from latpred.predictors.correction import Correction, robust_fit
from latpred.profiler.probes.agreement import Identity, executed_identity, identity_of

_LEAST_CALL_MS = 0.001
_MACS_PER_BYTE = 2  # about as long as moving it takes; only the shares depend on this


def kernel_times(
    grouping: Grouping, visits: Sequence[Visit], scales: Sequence[float]
) -> dict[Kernel, float]:
    """The least traced time of each kernel that the rules find, with each visit at its scale.

    Where the runtime ran several of them as one, they share its time, so that predictions still
    add up. A kernel that gets no time is left out.
    """
    if any(kernel.phase for kernel in grouping.kernels[:1]):
        return _phase_times(grouping, visits, scales)
    eliminated = frozenset(grouping.eliminated)
    least: dict[Identity, float] = defaultdict(lambda: float("inf"))
    for visit, scale in zip(visits, scales, strict=True):
        for executed in visit.kernels:
            identity = executed_identity(executed, eliminated)
            least[identity] = min(least[identity], scale * min(executed.samples_ms))

    kernel_of = {
        name: kernel
        for kernel in grouping.kernels
        for layer in kernel.layers
        for name in (layer.name, *layer.stands_for)
    }
    owners: dict[Identity, Kernel] = {
        (tensor.name, to_blocked): kernel_of[layer.name]
        for tensor, layer in grouping.graph.producers.items()
        if layer.name in kernel_of
        for to_blocked in (True, False)
    }
    for kernel in reversed([kernel for kernel in grouping.kernels if kernel.layers]):
        owners.update({(tensor.name, True): kernel for tensor in kernel.inputs})
        owners.update({(tensor.name, False): kernel for tensor in kernel.outputs})
    owners.update({identity_of(kernel): kernel for kernel in grouping.kernels})

    times: dict[Kernel, float] = defaultdict(float)
    for identity, ms in least.items():
        if identity in owners:
            times[owners[identity]] += ms
        elif isinstance(identity, frozenset):
            touched = dict.fromkeys(
                kernel_of[name] for name in sorted(identity) if name in kernel_of
            )
            led = [k for k in touched if k.main and k.main.name in identity]
            sharing = [kernel for kernel in led if kernel.macs] or list(touched)[:1]
            total = sum(map(_rough_cost, sharing))
            for kernel in sharing:
                times[kernel] += ms * _rough_cost(kernel) / total
    return dict(times)


def _phase_times(
    grouping: Grouping, visits: Sequence[Visit], scales: Sequence[float]
) -> dict[Kernel, float]:
    kernels = {(x.phase, x.layers[0].name): x for x in grouping.kernels}
    least: dict[Kernel, float] = {}
    for visit, scale in zip(visits, scales, strict=True):
        for executed in visit.kernels:
            if kernel := kernels.get((executed.phase, executed.layers[0])):
                ms = scale * min(executed.samples_ms)
                least[kernel] = min(ms, least.get(kernel, ms))
    return least


def _rough_cost(kernel: Kernel) -> int:
    moved = sum(tensor.size_bytes for tensor in (*kernel.inputs, *kernel.outputs))
    return 1 + kernel.macs + _MACS_PER_BYTE * moved


def fit_overheads(visits: Sequence[Visit]) -> Correction:
    """Compare each traced visit with the untraced runs that followed it at once."""
    rows = np.array(
        [
            np.array([sum(min(k.samples_ms) for k in visit.kernels), -len(visit.kernels), 1])
            / min(visit.whole_ms)
            for visit in visits
        ]
    )
    prior, spread = np.array([1, 0, 0.005]), np.array([0.1, 0.01, 0.005])
    _, tracing_ms, call_ms = robust_fit(rows, np.ones(len(rows)), prior, spread)
    return Correction(max(float(tracing_ms), 0.0), max(float(call_ms), _LEAST_CALL_MS))
