"""Kernel times for a black box: each kernel of a network is cut out, and run as a model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from latpred.device.runner import Effort, ExecutedKernel, Runner, Visit
from latpred.errors import MeasurementError, ModelError
from latpred.formats.stage_parts import SlicedFile, divide
from latpred.formats.table import FORMATS
from latpred.fusion.kernel import Kernel
from latpred.fusion.rules import Rules
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.structure import Array, Graph
from latpred.loading.models import Model, load_model
from latpred.lowering.rewriting import origins_of
from latpred.predictors.correction import Correction
from latpred.predictors.features import describe_kernels
from latpred.predictors.linear import fit_non_negative

_EFFORT = Effort(runs=3, seconds=0, patience_s=0.1)
# The idle threads of one model spin for a while, and take cores from the next.
_SEVERAL_THREADS_S = 0.004
_LEAST_SHARE = 0.02  # of a piece's time that is its kernel's own
_LEAST_NETWORKS, _REWEIGHTINGS, _TYPICAL_MISS = 20, 5, 0.04


def _alone(kernel: Kernel, graph: Graph) -> Graph:
    inputs = tuple(dict.fromkeys(kernel.inputs))
    return Graph("piece", inputs, kernel.outputs, kernel.layers, dialect=graph.dialect)


def cut_out(
    model: Model, kernels: Sequence[Kernel], folder: Path
) -> dict[Kernel, Model | ModelError]:
    """Each kernel as a model. One from the user's file keeps its weights and all its settings."""
    slicer = FORMATS[model.format].slicer if model.format else None
    if slicer is None or model.original is None:
        return {kernel: Model(model.name, _alone(kernel, model.graph)) for kernel in kernels}
    try:
        file = slicer(model.original, model.options)
    except ModelError as error:
        return dict.fromkeys(kernels, error)
    return {x: _sliced(file, x, folder / f"{i}{file.suffix}") for i, x in enumerate(kernels)}


def _sliced(file: SlicedFile, kernel: Kernel, path: Path) -> Model | ModelError:
    names = set(origins_of(kernel.layers))
    layers = [layer for layer in file.graph.layers if layer.name in names]
    outputs = [x.name for layer in layers[-1:] for x in layer.outputs if x.name in file.tensors]
    if not outputs:
        return ModelError("it lies inside a branch or a loop, and cannot be cut out")
    stages = [int(layer.name in names) for layer in file.graph.layers]
    try:
        path.write_bytes(b"".join(file.write(divide(file, stages, outputs)[-1])))
        return load_model(path)
    except ModelError as error:
        return error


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


def with_cache_misses(
    groupings: Sequence[Grouping],
    times: Sequence[dict[Kernel, float]],
    wholes_ms: Sequence[float],
    overheads: Correction,
) -> list[dict[Kernel, float]]:
    """A piece finds its weights in the caches, from which the rest of a network would push them.

    The networks' excess over their pieces gives the cost of fetching a byte again.
    """
    if len(times) < _LEAST_NETWORKS:
        return list(times)
    fetched = list(map(_fetched_bytes, groupings))
    terms = np.array(
        [
            [overheads.apply(np.array(list(own.values()))).sum(), *np.sum([*missed.values()], 0)]
            for own, missed in zip(times, fetched, strict=True)
        ]
    )
    measured_ms, trust = np.array(wholes_ms), np.ones(len(terms))
    for _ in range(_REWEIGHTINGS):
        costs = fit_non_negative(terms, measured_ms, trust)
        trust = 1 / np.maximum(abs(terms @ costs / measured_ms - 1) / _TYPICAL_MISS, 1)
    by_byte = costs[1:] / max(costs[0], 1)
    return [
        {kernel: ms + float(missed[kernel] @ by_byte) for kernel, ms in own.items()}
        for own, missed in zip(times, fetched, strict=True)
    ]


def _fetched_bytes(grouping: Grouping) -> dict[Kernel, Array]:
    described = (kernel.terms for kernel in describe_kernels(grouping))
    return {
        kernel: np.array([x.displaced_weight_bytes, x.cold_weight_bytes, x.evicted_weight_bytes])
        for kernel, x in zip(grouping.kernels, described, strict=True)
    }
