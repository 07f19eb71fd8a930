"""Times a language model's two steps in one session: a few prompts, and many tokens."""

from dataclasses import replace
from typing import Literal

from latpred.device.runner import DecoderRunner, DecoderSteps, Effort, LoopSetting, Runner, Visit
from latpred.errors import MeasurementError
from latpred.graph.decoding import PROMPT, TOKEN
from latpred.loading.decoders import cache_bytes, token_step
from latpred.loading.models import Model
from latpred.predictors.load import Load
from latpred.predictors.statistic import Statistic
from latpred.profiler.timing.measurement import Measurement, summarise

DECODER_RUNTIME = "onnxruntime"
STEP_TIMEOUT_S = 3600.0  # a long prompt on a small board takes many minutes
_PROMPT_SHARE = 0.6  # of the model's time
_LEAST_PROMPTS, _ENOUGH_PROMPTS = 2, 3
_LEAST_TOKENS = 4  # in a round


def refusal_of(model: Model, runner: Runner) -> MeasurementError | None:
    """Why a language model is not sent to this device, if it is not."""
    if model.graph.step is None:
        return None
    target, setup = runner.target, runner.setup
    if target.runtime != DECODER_RUNTIME or not isinstance(runner, DecoderRunner):
        return MeasurementError(
            f"{model.name}: A language model is timed with ONNX Runtime on a computer or a board, "
            f"not on {target}. Choose such a device and --runtime {DECODER_RUNTIME}. "
            "`latpred predict` can still estimate it."
        )
    token = token_step(model).graph
    cache = cache_bytes(token)
    results = max(sum(x.size_bytes for x in model.graph.outputs), 2 * cache)
    if target.provider == "cpu" and (needed := token.weight_bytes + results) > setup.memory_bytes:
        return MeasurementError(
            f"{model.name}: It does not fit '{target.device}'. Its weights, cache and logits take "
            f"{needed / 1e6:,.0f} MB, and {setup.memory_bytes / 1e6:,.0f} MB are free there. Use "
            "narrower weights or fewer tokens, or split it with `latpred partition`."
        )
    is_there = target.device == "local" and model.runnable_on(target.runtime).original is not None
    if not is_there and token.weight_bytes > setup.disk_bytes:
        return MeasurementError(
            f"{model.name}: Its weights take {token.weight_bytes / 1e6:,.0f} MB, and the disk of "
            f"'{target.device}' has {setup.disk_bytes / 1e6:,.0f} MB free. Free some space in its "
            "temporary folder, or set TMPDIR there."
        )
    return None


class DecoderTimer:
    def __init__(self, runner: Runner, model: Model, seconds: float) -> None:
        """`seconds` are this model's share of the time."""
        assert isinstance(runner, DecoderRunner)
        self._runner, self._target = runner, str(runner.target)
        self._steps, self._seconds = DecoderSteps(model, token_step(model)), seconds
        self._prompts: list[Visit] = []
        self._tokens: list[Visit] = []

    def one_round(self, setting: LoopSetting, effort: Effort) -> list[Visit]:
        """The prompt is left out once it has had its share."""
        visits, time = [], self._runner.time_step
        spent_s = sum(x.loop_mean_ms * len(x.whole_ms) for x in self._prompts) / 1000
        if len(self._prompts) < _LEAST_PROMPTS or spent_s < _PROMPT_SHARE * self._seconds:
            visits.append(
                time(self._steps, PROMPT, setting, replace(effort, runs=1), STEP_TIMEOUT_S)
            )
            self._prompts += visits
        effort = replace(effort, runs=_LEAST_TOKENS, seconds=2 * effort.seconds)
        self._tokens.append(time(self._steps, TOKEN, setting, effort, STEP_TIMEOUT_S))
        return [*visits, self._tokens[-1]]

    def summary(self, statistic: Statistic, load: Load | Literal["live"] | None) -> Measurement:
        # The first run also waits for its memory, so it counts only where there are few.
        prompts = self._prompts[len(self._prompts) > _ENOUGH_PROMPTS :]
        model, next_step = self._steps.prompt, self._steps.token.graph
        assert model.graph.step is not None and next_step.step is not None
        prompt, token = (
            summarise(model, self._target, [[x] for x in visits], statistic, load)
            for visits in (prompts, self._tokens)
        )
        # Tokens are timed in more rounds, so they tell better whether the device was busy.
        warnings = list(token.warnings)
        if len(prompts) < _ENOUGH_PROMPTS:
            warnings.append(
                f"The prompt was timed only {len(prompts)} times, so its interval says little. "
                "Measure for longer with --duration."
            )
        return replace(
            prompt,
            rounds=token.rounds,
            warnings=tuple(warnings),
            prompt_tokens=model.graph.step.new_tokens,
            context_tokens=next_step.step.context_tokens,
            kv_cache_bytes=cache_bytes(next_step),
            token_step=replace(token, warnings=()),
        )
