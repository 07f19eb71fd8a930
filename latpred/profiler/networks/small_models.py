"""Small networks that a user could time by hand, and the usual ones that they should tell of."""

from collections.abc import Iterator
from itertools import product

from latpred.graph.operators import macs_of
from latpred.graph.structure import Graph
from latpred.profiler.networks.generator import Limits, random_network
from latpred.zoo.names import PREFIX, build_zoo_model

USUAL_MODELS = tuple(
    PREFIX + name
    for name in (
        *("mobilenet_v1", "mobilenet_v2", "mobilenet_v3_large", "mobilenet_v3_small", "resnet18"),
        *(
            "resnet50",
            "shufflenet_v2",
            "squeezenet",
            "alexnet",
            "vgg16",
            "yolov2",
            "vit,width=0.25",
        ),
    )
)
_LIMITS = Limits(multiply_adds=600_000_000, weight_bytes=6_000_000, activation_bytes=100_000_000)
_LEAST_MACS = 5_000_000  # a quicker model's time is mostly the timer's noise
_WIDTHS = {
    "mobilenet_v1": (0.25, 0.5),
    "mobilenet_v2": (0.35, 0.5),
    "mobilenet_v3_large": (0.35, 0.5),
    "mobilenet_v3_small": (0.5, 0.75),
    "shufflenet_v2": (0.5, 1),
    "squeezenet": (0.5, 1),
    "resnet18": (0.25, 0.35),
    "resnet50": (0.125, 0.25),
    "vgg16": (0.0625, 0.125),
    "alexnet": (0.125,),
    "yolov2": (0.125,),
}
_RESOLUTIONS = (96, 224)
_GENERATED = {"cnn": 30, "stage": 20, "hybrid": 10, "transformer": 10}
_AWKWARD = ("GRU", "LSTM", "IsNaN", "ReduceL2", "Einsum", "ArgMax")  # for converters and GPUs


def small_models() -> dict[str, Graph]:
    """Always the same ones. A name starts with its family, which the fit leaves out as a whole."""
    return {name: graph for name, graph in _drafts() if _suits(graph)}


def _drafts() -> Iterator[tuple[str, Graph]]:
    for name, widths in _WIDTHS.items():
        for width, side in product(widths, _RESOLUTIONS):
            spec = f"{name},width={width},resolution={side},classes=100"
            yield f"{name}-w{100 * width:.0f}-r{side}", build_zoo_model(spec)
    for layers, width in ((2, 0.25), (6, 0.125)):
        spec = f"vit,width={width},layers={layers},classes=100"
        yield f"vit-w{100 * width:.0f}-l{layers}", build_zoo_model(spec)
    for family, count in _GENERATED.items():
        for seed in range(count):
            yield f"{family}-{seed}", random_network(seed, _LIMITS, _AWKWARD, family, _LEAST_MACS)


def _suits(graph: Graph) -> bool:
    """Benchmark tools fill inputs with noise, which is no valid index."""
    is_plain = all(x.dtype == "float32" and x.shape[0] == 1 for x in graph.inputs)
    is_quick = _LEAST_MACS <= sum(map(macs_of, graph.layers)) <= _LIMITS.multiply_adds
    return is_plain and is_quick and graph.weight_bytes <= _LIMITS.weight_bytes
