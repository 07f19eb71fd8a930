"""What a language model wrote across its hosts, with the measured figures beside the predicted."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from latpred.pipeline.coordinator import Event
from latpred.pipeline.text.generating import DecoderPipeline, NewToken
from latpred.placement.building import BuiltProblem
from latpred.placement.conversation_memory import peaks_of
from latpred.placement.plan import Plan, as_data


@dataclass(frozen=True)
class Generation:
    """What `generate` wrote and measured, beside what was predicted.

    Args:
        model: The model's name.
        text: The new text, without special tokens.
        tokens: The new tokens' ids, with the end token if one came.
        prompt_tokens: The prompt's length, with its chat template.
        is_finished: Whether the model ended the text itself.
        time_to_first_token_ms: From sending the prompt to the loaded stages.
        predicted_time_to_first_token_ms: The same, predicted for this prompt's length.
        tokens_per_s: Of the later tokens, on the last plan. None if there was none.
        predicted_tokens_per_s: The same, predicted for the mean of their contexts.
        peak_memory_bytes: Of each worker's process since it started, where its system shows that.
        predicted_peak_memory_bytes: By host, where its profile can say.
        sent_bytes: The bytes of tensors that each worker sent to each other one.
        plan: The plan that it ended on, at the context that it reached.
        events: The losses, restarts and switches.
        slowdowns: How many times longer than its profile says each host took over reference
            networks, at the start. The predictions allow for it.
        emulated: Whether the links were emulated.
        warnings: What may make the figures misleading.
    """

    model: str
    text: str
    tokens: list[int]
    prompt_tokens: int
    is_finished: bool
    time_to_first_token_ms: float
    predicted_time_to_first_token_ms: float | None
    tokens_per_s: float | None
    predicted_tokens_per_s: float | None
    peak_memory_bytes: Mapping[str, int]
    predicted_peak_memory_bytes: Mapping[str, int]
    sent_bytes: Mapping[str, Mapping[str, int]]
    plan: Plan
    events: tuple[Event, ...]
    slowdowns: Mapping[str, float]
    emulated: bool
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `latpred generate --json` prints."""
        return {**as_data({**vars(self), "plan": None}), "plan": self.plan.to_dict()}


def generation_of(
    pipeline: DecoderPipeline,
    new: Sequence[NewToken],
    text: str,
    is_finished: bool,
    built_at: Callable[[int], BuiltProblem],
) -> Generation:
    """It closes the pipeline. `built_at` gives the problem at any context that was reached."""
    stats, slowdowns = pipeline.final_stats(), pipeline.coordinator.slowdowns
    pipeline.close()
    first, last = new[0], new[-1]
    steady = [x for x in new if x.is_steady and x.epoch == last.epoch]
    end = built_at(last.context_tokens)
    assert end.model is not None and end.conversation is not None
    plan, rate = pipeline.plan_of(end, last.placement), None
    if steady:
        middle = built_at(round(fmean(x.context_tokens for x in steady)))
        rate = pipeline.plan_of(middle, last.placement).tokens_per_s
    peaks = {host: x["peak_bytes"] for host, x in stats.items() if "peak_bytes" in x}
    emulated = bool(pipeline.config.emulated_links)
    notes = *_overruns(peaks, end), *pipeline.notes
    opening = pipeline.plan_of(end, first.placement)
    return Generation(
        model=end.model.name,
        text=text,
        tokens=[x.token for x in new],
        prompt_tokens=first.context_tokens,
        is_finished=is_finished,
        time_to_first_token_ms=first.ms,
        predicted_time_to_first_token_ms=opening.time_to_first_token_ms,
        tokens_per_s=1000 / fmean(x.ms for x in steady) if steady else None,
        predicted_tokens_per_s=rate,
        peak_memory_bytes=peaks,
        predicted_peak_memory_bytes=peaks_of(
            end.problem, last.placement, end.conversation.memories
        ),
        sent_bytes={
            host: {receiver: round(link["bytes"]) for receiver, link in x["links"].items()}
            for host, x in stats.items()
        },
        plan=plan,
        events=pipeline.events,
        slowdowns=slowdowns,
        emulated=emulated,
        warnings=tuple(dict.fromkeys((*notes, *plan.warnings))),
    )


def _overruns(peaks: Mapping[str, int], built: BuiltProblem) -> list[str]:
    memories = built.conversation.memories if built.conversation else {}
    return [
        f"The worker of '{host}' reached {peak / 1e6:,.0f} MB, past its peak_memory_mb. Lower that "
        "by the difference, so that the host gets fewer layers."
        for host, peak in peaks.items()
        if host in memories and peak > memories[host].limit_bytes
    ]
