"""Kernel times for a black box: each kernel of a network is cut out, and run as a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from latpred.device.runner import Effort, ExecutedKernel, Runner, Visit
from latpred.errors import MeasurementError
from latpred.fusion.kernel import Kernel
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.structure import Graph
from latpred.predictors.correction import Correction
from latpred.predictors.linear import fit_non_negative

_EFFORT = Effort(runs=3, seconds=0, patience_s=0.1)
# The idle threads of one model spin for a while, and take cores from the next.
_SEVERAL_THREADS_S = 0.004
_LEAST_SHARE = 0.02  # of a piece's time that is its kernel's own


def _alone(kernel: Kernel, graph: Graph) -> Graph:
    inputs = tuple(dict.fromkeys(kernel.inputs))
    return Graph("piece", inputs, kernel.outputs, kernel.layers, dialect=graph.dialect)


def trace_by_pieces(runner: Runner, graph: Graph, rules: Rules, timeout_s: float) -> Visit:
    """The whole network takes its turn too, which shows what cutting it up has added."""
    kernels = [kernel for kernel in find_kernels(graph, rules).kernels if kernel.layers]
    effort = _EFFORT if runner.target.threads == 1 else replace(_EFFORT, seconds=_SEVERAL_THREADS_S)
    pieces = [_alone(kernel, graph) for kernel in kernels]
    turns = runner.time_each([*pieces, graph], 1, effort, timeout_s)
    if not all(turns.times_ms):
        raise MeasurementError("the runtime refused the network or one of its kernels")
    timed = tuple(
        ExecutedKernel(tuple(layer.name for layer in kernel.layers), samples_ms=times)
        for kernel, times in zip(kernels, turns.times_ms, strict=False)
    )
    return Visit(turns.times_ms[-1], timed, turns.reference_ms, turns.health)


def without_transfers(
    times: Sequence[dict[Kernel, float]], wholes_ms: Sequence[float], overheads: Correction
) -> tuple[list[dict[Kernel, float]], Correction]:
    """An accelerator copies each piece's tensors in and out, and waits for it to finish.

    The pieces' excess over their network gives the cost of a piece and of a byte.
    """

    def terms(kernel: Kernel) -> tuple[int, int]:
        return 1, sum(tensor.size_bytes for tensor in (*kernel.inputs, *kernel.outputs))

    totals = np.array([np.sum([terms(kernel) for kernel in own], axis=0) for own in times], float)
    sums_ms = np.array([sum(own.values()) for own in times])
    excess_ms = np.maximum(sums_ms - wholes_ms, 1e-3 * sums_ms)
    costs = fit_non_negative(totals, excess_ms)
    own_times = [
        {
            kernel: max(ms - float(costs @ terms(kernel)), _LEAST_SHARE * ms)
            for kernel, ms in x.items()
        }
        for x in times
    ]
    return own_times, Correction(0.0, max(float(costs[0]), overheads.call_ms))
