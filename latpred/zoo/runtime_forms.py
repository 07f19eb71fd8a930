"""A random network as a runtime gets it from users: converted, and sometimes quantised."""

from latpred.graph.structure import Graph
from latpred.lowering.conversion import lower
from latpred.lowering.integer_spelling import spell_integers
from latpred.lowering.quantising import quantised, with_dynamic_weights
from latpred.lowering.rewriting import as_original
from latpred.zoo.generator import Limits, draws_for, random_network

_NOT_IN_LITERT = ("GRU", "IsNaN")


def network_for_runtime(
    seed: int, limits: Limits, channels_last: bool, may_quantise: bool = True
) -> Graph:
    draw = draws_for(f"{seed}/form")
    graph = random_network(seed, limits, _NOT_IN_LITERT if channels_last else ())
    has_tokens = any(
        layer.op == "MatMul" and len(layer.output.shape) == 3 for layer in graph.layers
    )
    precision = draw.name("token_precision" if has_tokens else "precision")
    graph = lower(graph, channels_last, naive=draw.chance("naive_converter"))
    if precision != "float32" and may_quantise:
        is_dynamic = precision == "dynamic"
        graph = with_dynamic_weights(graph) if is_dynamic else quantised(graph, precision)
    if not channels_last:
        is_faulty = draw.chance("odd_biases")
        odd_biases = {layer.name for layer in graph.layers if is_faulty and draw.coin()}
        graph = spell_integers(graph, odd_biases, by_channel=draw.coin())
    return as_original(graph)
