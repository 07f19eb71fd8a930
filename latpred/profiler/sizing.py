"""How large the random networks may be on this device."""

from contextlib import suppress

from latpred.device.runner import Effort, Runner
from latpred.errors import MeasurementError
from latpred.graph.builder import GraphBuilder
from latpred.graph.operators import work_of
from latpred.loading.models import Model
from latpred.zoo.generator import Limits

_LONGEST_RUN_MS = 120  # at the speed of a plain convolution, which most layers fall short of
_LEAST = Limits(multiply_adds=15_000_000, weight_bytes=1_000_000, activation_bytes=500_000)
# Loading holds several copies of the weights, and a black box loads each kernel once more.
_MEMORY_PER_WEIGHT_BYTE, _MEMORY_PER_ACTIVATION_BYTE, _DISK_PER_WEIGHT_BYTE = 16, 8, 8


def limits_for(runner: Runner) -> Limits:
    b = GraphBuilder("gauge")
    graph = b.build(b.conv(b.conv(b.input((1, 32, 28, 28)), 64, 3), 64))
    usual, setup = Limits.usual(), runner.setup
    work = usual.multiply_adds
    with suppress(MeasurementError):  # the failure will show again, where it is reported
        best_ms = min(runner.time(Model(graph.name, graph), Effort(3, 0.01, 0.05), 30).whole_ms)
        work = round(sum(map(work_of, graph.layers)) * _LONGEST_RUN_MS / best_ms)
    room = min(
        setup.memory_bytes // _MEMORY_PER_WEIGHT_BYTE, setup.disk_bytes // _DISK_PER_WEIGHT_BYTE
    )
    # A slow device also takes long to load weights.
    fitted = Limits(work, min(room, work // 8), setup.memory_bytes // _MEMORY_PER_ACTIVATION_BYTE)
    return Limits(
        *(
            sorted((vars(_LEAST)[key], size, vars(usual)[key]))[1]
            for key, size in vars(fitted).items()
        )
    )
