"""Kernel times for a black box: each kernel of a network is cut out, and run as a model."""

from dataclasses import replace

from latpred.device.runner import Effort, ExecutedKernel, Runner, Visit
from latpred.errors import MeasurementError
from latpred.fusion.kernel import Kernel
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.structure import Graph

_TURNS = 2
_EFFORT = Effort(runs=2, seconds=0, patience_s=0.1)
# The idle threads of one model spin for a while, and take cores from the next.
_SEVERAL_THREADS_S = 0.004


def _alone(kernel: Kernel, graph: Graph) -> Graph:
    inputs = tuple(dict.fromkeys(kernel.inputs))
    return Graph("piece", inputs, kernel.outputs, kernel.layers, channels_last=graph.channels_last)


def trace_by_pieces(runner: Runner, graph: Graph, rules: Rules, timeout_s: float) -> Visit:
    """The whole network takes its turn too, which shows what cutting it up has added."""
    kernels = [kernel for kernel in find_kernels(graph, rules).kernels if kernel.layers]
    effort = _EFFORT if runner.target.threads == 1 else replace(_EFFORT, seconds=_SEVERAL_THREADS_S)
    pieces = [_alone(kernel, graph) for kernel in kernels]
    turns = runner.time_each([*pieces, graph], _TURNS, effort, timeout_s)
    if not all(turns.times_ms):
        raise MeasurementError("the runtime refused the network or one of its kernels")
    timed = tuple(
        ExecutedKernel(tuple(layer.name for layer in kernel.layers), samples_ms=times)
        for kernel, times in zip(kernels, turns.times_ms, strict=False)
    )
    return Visit(turns.times_ms[-1], timed, turns.reference_ms, turns.health)
