"""nn-Meter's recipe as a baseline: plain forests on kernels that were each timed alone.

It gets latpred's fusion rules and kernel shapes, and leaves out nn-Meter's rounds of resampling.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from operator import attrgetter

import numpy as np

from latpred.device.runner import Runner
from latpred.errors import DeviceError, MeasurementError
from latpred.fusion.kernel_type import KernelType
from latpred.fusion.rules import Rules
from latpred.fusion.search import find_kernels
from latpred.graph.structure import Graph
from latpred.predictors.features import describe_kernels
from latpred.profiler.networks.runtime_forms import network_for_runtime
from latpred.profiler.networks.sizing import limits_for
from latpred.profiler.pieces import trace_by_pieces
from latpred.profiler.timing.budget import Deadline

_CONFIGURATION = attrgetter(
    *("macs", "weight_bytes", "channels_per_group", "out_channels_per_group", "channels"),
    *("rows", "columns", "kernel_height", "kernel_width", "stride"),
)
_MEASURING_SHARE = 0.93
_TIMEOUT_S = 60.0


def predict_from_lone_kernels(
    graphs: Sequence[Graph],
    runner: Runner,
    rules: Rules,
    deadline: Deadline,
    on_network: Callable[[int], None],
) -> list[float]:
    """As in nn-Meter, a kind of kernel that was not measured costs nothing."""
    from sklearn.ensemble import RandomForestRegressor

    measuring = deadline.within(_MEASURING_SHARE * deadline.left_s)
    samples = _measure(runner, rules, measuring, on_network)
    wanted = defaultdict(list)
    for index, graph in enumerate(graphs):
        for kind, features in _configurations(graph, rules):
            wanted[kind].append((index, *features))
    totals_ms = np.zeros(len(graphs))
    for kind in wanted.keys() & samples.keys():
        known, asked = np.array(samples[kind]), np.array(wanted[kind])
        forest = RandomForestRegressor(random_state=0).fit(known[:, 1:], known[:, 0])
        np.add.at(totals_ms, asked[:, 0].astype(int), forest.predict(asked[:, 1:]))
    return list(totals_ms.tolist())


def _configurations(graph: Graph, rules: Rules) -> Iterator[tuple[KernelType, tuple[float, ...]]]:
    grouping = find_kernels(graph, rules)
    for kernel, described in zip(grouping.kernels, describe_kernels(grouping), strict=True):
        if kernel.layers:
            yield described.type.family, _CONFIGURATION(described.features)


def _measure(
    runner: Runner, rules: Rules, deadline: Deadline, on_network: Callable[[int], None]
) -> dict[KernelType, list[tuple[float, ...]]]:
    limits, is_tflite = limits_for(runner), runner.target.format == "tflite"
    samples = defaultdict(list)
    for seed in count():
        graph = network_for_runtime(seed, limits, runner.target.dialect, may_quantise=is_tflite)
        try:
            timed = trace_by_pieces(runner, graph, rules, _TIMEOUT_S).kernels
        except MeasurementError:
            timed = ()
        for (kind, features), kernel in zip(_configurations(graph, rules), timed, strict=False):
            samples[kind].append((min(kernel.samples_ms), *features))
        on_network(seed + 1)
        if deadline.left_s <= 0:
            break
    if not samples:
        raise DeviceError("No kernel could be timed alone. Give a larger --nn-meter-budget.")
    return samples
