"""A rough time for a language model's kernels, on a device whose profile is only of other networks.

Each kernel takes the longer of its arithmetic and its traffic to memory. The two rates are the
profile's own, for three probe layers.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from math import sqrt

from latpred.fusion.kernel import Kernel
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.builder import GraphBuilder
from latpred.graph.decoding import PHASES, DecoderStep
from latpred.graph.operators import operator_of
from latpred.graph.structure import Graph
from latpred.graph.traits import Category
from latpred.loading.models import Model
from latpred.predictors.decoder_kernels import attention_scores
from latpred.profiles.doubts import UNMEASURED_DECODER
from latpred.profiles.prediction import KernelTime
from latpred.profiles.profile import Profile
from latpred.profiles.target import Target

ROOFLINE_FACTOR = 3.0
_CHANNELS, _SIDE, _FEATURES = 512, 14, 4096
_LARGE_IMAGE = (1, 128, 256, 256)  # with its result, the size of the large matrix


def needs_roofline(graph: Graph, profile: Profile) -> bool:
    """The user's own profile of ONNX Runtime has at least timed small kernels of these types."""
    record, model = profile.record, profile.kernel_model
    if graph.step is None or any(kernel_type.form in PHASES for kernel_type in model.types):
        return False
    return record.target.runtime != "onnxruntime" or not profile.is_own or model.is_format_1


def roofline_times(
    grouping: Grouping,
    kernels: Sequence[KernelTime],
    profile: Profile,
    time_ms: Callable[[Grouping], float],
) -> list[KernelTime]:
    """`kernels` with other times, but for the call at their end. `time_ms` predicts a probe."""
    step, record = grouping.graph.step, profile.record
    assert step is not None
    arithmetic_ms, dense_ms, depthwise_ms = (
        time_ms(find_kernels(probe.in_format(record.target.format).graph, record.rules))
        for probe in _probes()
    )
    ms_per_mac = arithmetic_ms / (_CHANNELS * _SIDE) ** 2
    # CNNs' times say little of large matrices, which alone come out faster than memory allows.
    ms_per_byte = sqrt(dense_ms * depthwise_ms) / (4 * _FEATURES**2)

    def priced(kernel: Kernel, time: KernelTime) -> KernelTime:
        ms = max(time.macs * ms_per_mac, _bytes_moved(kernel, step) * ms_per_byte, 1e-5)
        return replace(time.lasting(ms), estimated=True, is_measured=False, by_roofline=True)

    return [*map(priced, grouping.kernels, kernels), kernels[-1]]


def roofline_warning(profile: Profile) -> str:
    target = Target(profile.record.target.device)
    # A phone is not profiled with ONNX Runtime. The boards that ship have unknown threads.
    is_phone = profile.is_shipped and profile.record.fit and profile.record.target.threads
    remedy = f" On your own device, measure them with: {target.profile_command}"
    record = profile.record
    if profile.is_shipped and record.measured and record.target.runtime != "onnxruntime":
        remedy = " For a closer prediction, use --runtime onnxruntime."
    return (
        f"{UNMEASURED_DECODER}. The times are a rough estimate from the device's speed at "
        f"arithmetic and at reading memory alone, and may be {ROOFLINE_FACTOR:g} times off."
        + remedy
        * (not is_phone)
    )


@cache
def _probes() -> list[Model]:
    """One that is bound by arithmetic, and two by memory."""
    point, dense, depth = GraphBuilder(), GraphBuilder(), GraphBuilder()
    graphs = (
        point.build(point.conv(point.input((1, _CHANNELS, _SIDE, _SIDE)), _CHANNELS, 1)),
        dense.build(dense.dense(dense.input((1, _FEATURES)), _FEATURES)),
        depth.build(depth.depthwise(depth.input(_LARGE_IMAGE))),
    )
    return [Model("probe", graph) for graph in graphs]


def _bytes_moved(kernel: Kernel, step: DecoderStep) -> int:
    """Of an embedding, and of attention's tables of angles, only a few rows are read."""
    operator = operator_of(kernel.main.op) if kernel.main else None
    if operator and operator.category is Category.VIEW:
        return 0
    is_sparse = (operator and operator.looks_up) or attention_scores(kernel, step)
    weights = () if is_sparse else {x for layer in kernel.layers for x in layer.weights}
    activations = (x for x in (*kernel.inputs, *kernel.outputs) if not x.constant)
    return sum(tensor.size_bytes for tensor in (*weights, *activations))
