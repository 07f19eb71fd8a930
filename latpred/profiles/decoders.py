"""Predicts a language model from two steps: the run on its prompt, and one that adds a token."""

import re
from collections.abc import Sequence
from dataclasses import replace

from latpred.formats.table import Format
from latpred.fusion.search import Grouping
from latpred.graph.decoding import DecoderStep
from latpred.loading.decoders import at_step, cache_bytes, token_step
from latpred.loading.models import Model
from latpred.predictors.load import Load
from latpred.predictors.statistic import Statistic
from latpred.profiles.grouping import grouping_of
from latpred.profiles.peak_memory import has_embedded_weights, predict_decoder_memory
from latpred.profiles.predicting import predict_graph
from latpred.profiles.prediction import MemoryFit, Prediction, without_kernels
from latpred.profiles.profile import Profile

_MEMORY_FACTOR, _DOUBTFUL_MEMORY_FACTOR = 1.15, 1.5
_SHORTEST_CHARTED, _USUAL_LONGEST, _CHARTED = 32, 8192, 9
_PLAIN_WORD = re.compile(r"(?<!\S)(?!and\b|more\b)[a-z]+(?=[.,:;]?(?!\S))")
_SHARE = re.compile(r"(\d+(?:\.\d+)?)%")


def preferred_format(model: Model) -> Format | None:
    """What chooses a runtime. Only ONNX Runtime has a language model's kernels."""
    return model.format or ("onnx" if model.graph.step else None)


def predict_model(
    model: Model,
    profile: Profile,
    method: str,
    load: Load | None = None,
    statistic: Statistic | None = None,
    by_context: bool = False,
) -> Prediction:
    """As `predict_graph`, and for a language model with its token figures."""
    prompt = predict_graph(model, profile, method, load, statistic)
    if (step := model.graph.step) is None:
        return prompt
    prompt = replace(prompt, prompt_tokens=step.new_tokens)
    prompt_kernels = grouping_of(model, profile)

    def with_token(next_step: Model, first: Prediction, kernels: Grouping) -> Prediction:
        token = predict_graph(next_step, profile, method, load, statistic)
        return _joined(first, token, kernels, next_step, profile)

    def at_context(tokens: int) -> Prediction:
        first, kernels = prompt, prompt_kernels
        if tokens < step.new_tokens:
            shorter = at_step(model, tokens, 0)
            first = predict_graph(shorter, profile, method, load, statistic)
            first, kernels = replace(first, prompt_tokens=tokens), grouping_of(shorter, profile)
        return without_kernels(with_token(at_step(model, 1, tokens - 1), first, kernels))

    found = with_token(token_step(model), prompt, prompt_kernels)
    if not by_context:
        return found
    assert found.context_tokens is not None
    others = list(map(at_context, _other_contexts(step, found.context_tokens)))
    points = sorted([*others, without_kernels(found)], key=lambda x: x.context_tokens or 0)
    return replace(found, by_context=tuple(points))


def _joined(
    prompt: Prediction, token: Prediction, kernels: Grouping, next_step: Model, profile: Profile
) -> Prediction:
    record, graph = profile.record, next_step.graph
    assert graph.step is not None
    memory, doubts = predict_decoder_memory(
        kernels, grouping_of(next_step, profile), record, has_embedded_weights(next_step)
    )
    factor = _DOUBTFUL_MEMORY_FACTOR if doubts else _MEMORY_FACTOR
    baseline = [
        f"The {prompt.method} method was made for other networks, and may be many times off for a "
        "language model, beyond its interval. Leave out --method."
    ] * (prompt.method != "kernel")
    return replace(
        prompt,
        warnings=(*baseline, *_each_once(prompt.warnings, token.warnings), *doubts),
        is_lower_bound=prompt.is_lower_bound or token.is_lower_bound,
        memory=memory,
        context_tokens=graph.step.context_tokens,
        kv_cache_bytes=cache_bytes(graph),
        token_step=replace(token, memory=None, warnings=(), outputs={}),
        memory_fit=MemoryFit(
            (round(memory.peak_bytes / factor), round(memory.peak_bytes * factor)),
            bool(doubts),
            profile.total_memory_bytes,
        ),
    )


def _each_once(of_prompt: Sequence[str], of_token: Sequence[str]) -> list[str]:
    """Of two that differ only in their names and numbers, the one about more of the time stays."""
    kinds: dict[tuple[str, ...], dict[str, str]] = {}
    shared = {*of_prompt} & {*of_token}
    for subject, texts in (("For the prompt: ", of_prompt), ("For a token: ", of_token)):
        for text in texts:
            kind = (text,) if text in shared else tuple(_PLAIN_WORD.findall(text))
            is_own = text not in shared and _SHARE.search(text)
            kinds.setdefault(kind, {})[text] = subject + text if is_own else text

    def share(text: str) -> float:
        return float(found[1]) if (found := _SHARE.search(text)) else 0

    return [max(texts.values(), key=share) for texts in kinds.values()]


def _other_contexts(step: DecoderStep, asked: int) -> list[int]:
    """Powers of two up to the model's limit, less any that would crowd the one asked for."""
    longest = step.most_tokens or max(_USUAL_LONGEST, asked)
    powers = [1 << n for n in range(longest.bit_length()) if 1.2 * (1 << n) < longest]
    usual = [x for x in powers if x >= min(_SHORTEST_CHARTED, longest / 8)][-_CHARTED:]
    return [x for x in (*usual, longest) if x > 1 and not 0.9 < x / asked < 1.1]
