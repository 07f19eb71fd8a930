"""How large the random networks may be on this device."""

from dataclasses import astuple

from latpred.device.runner import Effort, Runner
from latpred.errors import DeviceError, MeasurementError
from latpred.graph.builder import GraphBuilder
from latpred.graph.operators import macs_of
from latpred.loading.models import Model
from latpred.profiler.networks.generator import Limits

_LONGEST_RUN_MS = 120  # at the speed of a plain convolution, which most layers fall short of
_LEAST = Limits(multiply_adds=15_000_000, weight_bytes=1_000_000, activation_bytes=500_000)
# Loading holds several copies of the weights, and a black box loads each kernel once more.
_MEMORY_PER_WEIGHT_BYTE, _MEMORY_PER_ACTIVATION_BYTE, _DISK_PER_WEIGHT_BYTE = 16, 8, 8
_MACS_PER_WEIGHT_BYTE = 8  # a slow device also takes long to load weights


def limits_for(runner: Runner) -> Limits:
    """The limits that suit the device's speed, memory and disk."""
    usual, setup = Limits.usual(), runner.setup
    macs = round(_multiply_adds_per_ms(runner) * _LONGEST_RUN_MS)
    weights = min(
        setup.memory_bytes // _MEMORY_PER_WEIGHT_BYTE,
        setup.disk_bytes // _DISK_PER_WEIGHT_BYTE,
        macs // _MACS_PER_WEIGHT_BYTE,
    )
    fitted = Limits(macs, weights, setup.memory_bytes // _MEMORY_PER_ACTIVATION_BYTE)
    bounds = zip(astuple(fitted), astuple(_LEAST), astuple(usual), strict=True)
    return Limits(*(max(min(size, most), least) for size, least, most in bounds))


def _multiply_adds_per_ms(runner: Runner) -> float:
    """It is the first model to run, so a provider that cannot start shows here."""
    b = GraphBuilder("gauge")
    graph = b.build(b.conv(b.conv(b.input((1, 32, 28, 28)), 64, 3), 64))
    try:
        visit = runner.time(Model(graph.name, graph), Effort(3, 0.01, 0.05), 60)
    except MeasurementError as error:
        raise DeviceError(f"{runner.target} cannot run a small convolution: {error}") from error
    return sum(map(macs_of, graph.layers)) / min(visit.whole_ms)
