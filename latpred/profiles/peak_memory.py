"""Predicts a model's peak memory from a profile, and says when that figure is in doubt."""

from pathlib import Path

from latpred.fusion.search import Grouping
from latpred.graph.structure import Dialect, Graph
from latpred.loading.models import Model
from latpred.predictors.decoder_memory import USUAL_PROCESS, decoder_memory
from latpred.predictors.memory import MemoryModel, MemorySplit, MemoryTerms, memory_terms
from latpred.profiles.profile import ProfileRecord
from latpred.profiles.target import RUNTIMES, Target

_NOTABLE_SHARE = 0.2  # of the peak
_ENOUGH_NETWORKS = 14  # two of each kind


def _intermediate_bytes(graph: Graph) -> dict[str, int]:
    """By layer, the results of constant folding that no running layer reads."""
    if not graph.folded or graph.dialect is not Dialect.ONNX:  # a converter has folded them
        return {}
    weights = {tensor for layer in graph.layers for tensor in layer.weights}
    return {
        layer.name: sum(x.size_bytes for x in layer.outputs if x.constant and x not in weights)
        for layer in graph.folded
        if layer.inputs and layer.dialect is Dialect.ONNX and layer.output not in graph.dequantisers
    }


def folded_bytes(graph: Graph, target: Target) -> dict[str, int]:
    """By layer, what constant folding adds to the memory while the model loads."""
    return _intermediate_bytes(graph) if RUNTIMES[target.runtime].keeps_folded else {}


def predict_memory(
    grouping: Grouping, model: MemoryModel | None, target: Target, sizes: MemoryTerms | None = None
) -> tuple[MemorySplit | None, list[str]]:
    """The peak, and a warning if it rests on more than the profile measured."""
    if model is None:
        return None, []
    graph = grouping.graph
    folded, stored = sum(_intermediate_bytes(graph).values()), graph.dequantisers
    kept = folded if RUNTIMES[target.runtime].keeps_folded else 0
    split = model.predict(sizes or memory_terms(grouping.kernels), kept)
    unusual = sum(
        x.size_bytes
        for x in {x for y in graph.layers for x in y.weights if x.dtype != "float32" or x in stored}
    )
    notable = _NOTABLE_SHARE * split.peak_bytes
    if max(folded, unusual) <= notable and model.networks >= _ENOUGH_NETWORKS:
        return split, []
    doubts = {
        f"the runtime computes {folded / 1e6:,.0f} MB from constants as it loads": folded > notable,
        "only float32 weights were profiled": unusual > notable,
        f"the profile measured only {model.networks} networks": model.networks < _ENOUGH_NETWORKS,
    }
    reasons = ", and ".join(reason for reason, holds in doubts.items() if holds)
    text = f"The peak memory is uncertain, because {reasons}. `latpred measure` gives the true one."
    return split, [text]


def has_embedded_weights(model: Model) -> bool:
    """A model without a file is taken to be exported with its weights beside it."""
    if isinstance(model.original, Path):
        return model.original.stat().st_size > model.graph.weight_bytes / 2
    return model.original is not None


def predict_decoder_memory(
    prompt: Grouping, token: Grouping, record: ProfileRecord, is_embedded: bool = False
) -> tuple[MemorySplit, list[str]]:
    """The peak of a conversation, and a warning if it is in doubt."""
    model, target = record.memory or USUAL_PROCESS, record.target
    split = decoder_memory(prompt.kernels, token.kernels, prompt.graph, model, is_embedded)
    is_known = record.measured and (target.runtime, target.provider) == ("onnxruntime", "cpu")
    text = "The peak memory is an estimate: it is that of ONNX Runtime on a CPU, under Linux."
    return split, [] if is_known and (record.memory or not is_embedded) else [text]
