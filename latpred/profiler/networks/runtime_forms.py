"""A random network as a runtime gets it from users: converted, and sometimes quantised."""

from latpred.graph.structure import Dialect, Graph
from latpred.lowering.conversion import lower
from latpred.lowering.integer_decomposition import decompose_integers
from latpred.lowering.quantising import quantised, with_dynamic_weights
from latpred.lowering.rewriting import as_original
from latpred.profiler.networks.generator import Limits, draws_for, random_network

_NOT_IN_LITERT = ("GRU", "IsNaN", "ReduceL2")
_LEAST_TYPICAL_SHARE = 0.1


def network_for_runtime(
    seed: int,
    limits: Limits,
    dialect: Dialect,
    may_quantise: bool = True,
    is_typical: bool = False,
    may_be_large: bool = False,
) -> Graph:
    """A random network, lowered and sometimes quantised.

    Most typical ones are whole networks, of the kinds and sizes that people run.
    """
    draw = draws_for(f"{seed}/form")
    if draw.chance("large_network") and may_be_large and limits == Limits.usual():
        limits = Limits.large()
    lacking = _NOT_IN_LITERT if dialect is Dialect.LITERT else ()
    if is_typical and draw.chance("typical_whole"):
        least_macs = round(limits.multiply_adds * _LEAST_TYPICAL_SHARE)
        graph = random_network(seed, limits, lacking, draw.name("whole_family"), least_macs)
    else:
        graph = random_network(seed, limits, lacking)
    has_tokens = any(
        layer.op == "MatMul" and len(layer.output.shape) == 3 for layer in graph.layers
    )
    precision = draw.name("token_precision" if has_tokens else "precision")
    graph = lower(graph, dialect, naive=draw.chance("naive_converter"))
    if precision != "float32" and may_quantise:
        is_dynamic = precision == "dynamic"
        graph = with_dynamic_weights(graph) if is_dynamic else quantised(graph, precision)
    if dialect is Dialect.ONNX:
        is_faulty = draw.chance("odd_biases")
        odd_biases = {layer.name for layer in graph.layers if is_faulty and draw.coin()}
        graph = decompose_integers(graph, odd_biases, by_channel=draw.coin())
    return as_original(graph)
