"""A language model at any step of a conversation."""

from dataclasses import replace

from latpred.errors import ModelError
from latpred.graph.structure import Graph
from latpred.loading.models import Model
from latpred.loading.token_counts import check_context


def at_step(model: Model, new_tokens: int, past_tokens: int) -> Model:
    """The decoder as it runs on new tokens after past ones. Its file is not read again."""
    step = model.graph.step
    if step and (step.new_tokens, step.past_tokens) == (new_tokens, past_tokens):
        return model
    if step is None or model.steps is None:
        raise ModelError(f"{model.name}: Name a decoder's file, folder or config.json instead.")
    try:
        check_context(new_tokens + past_tokens, step.most_tokens, "--context-tokens")
        return replace(model, graph=model.steps(new_tokens, past_tokens))
    except ModelError as error:
        raise ModelError(f"{model.name}: {error}") from error


def token_step(model: Model) -> Model:
    """The step that adds one token, and so reaches the context that the model was loaded for."""
    step = model.graph.step
    context = model.options.context_tokens or (step.context_tokens if step else 1)
    return at_step(model, 1, context - 1)


def cache_bytes(graph: Graph) -> int:
    """The size of the key-value cache after this step."""
    presents = {cache.present for cache in graph.step.caches} if graph.step else ()
    return sum(tensor.size_bytes for tensor in graph.outputs if tensor.name in presents)
