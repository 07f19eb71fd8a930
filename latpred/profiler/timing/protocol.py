"""Models are timed in brief visits that are spread in time.

Noise only adds time, and comes in spells that last seconds, so consecutive runs share it. The best
time comes from waiting for calm moments, and the mean and 90th percentile from never waiting.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from latpred.device.runner import KINDS, BackgroundLoad, Effort, Health, LoopSetting, Runner, Visit
from latpred.errors import MeasurementError, UsageError, quoting
from latpred.loading.models import Model
from latpred.predictors.load import Load
from latpred.predictors.statistic import Statistic
from latpred.profiler.timing.budget import Clock
from latpred.profiler.timing.cooling import Cooling
from latpred.profiler.timing.decoders import DecoderTimer
from latpred.profiler.timing.measurement import Measurement, summarise
from latpred.profiler.timing.store import Role, Store

WHOLE_EFFORT = Effort(runs=2, seconds=0.04, patience_s=0.1)
LOOP_EFFORT = Effort(runs=2, seconds=0.15, patience_s=0)
LOADED_EFFORT = Effort(runs=2, seconds=0.3, patience_s=0)  # many turns of the scheduler
MODEL_TIMEOUT_S = 600.0
MOST_CREATED_CPU = 8
_LEAST_ROUNDS = 5
_BASE_SECONDS, _SECONDS_PER_MODEL = 6.0, 3.0


@dataclass(frozen=True)
class TimingPlan:
    seconds: float
    statistic: Statistic = "best"
    load: Load | Literal["live"] | None = None  # one to create, or the device's own


def latency_ms(visits: Sequence[Visit]) -> float:
    return min(min(visit.whole_ms) for visit in visits)


def default_seconds(models: int) -> float:
    return _BASE_SECONDS + _SECONDS_PER_MODEL * models


def check_creatable(load: Load | Literal["live"] | None) -> None:
    if isinstance(load, Load) and load.cpu > MOST_CREATED_CPU:
        raise UsageError(
            f"latpred creates a load of at most cpu={MOST_CREATED_CPU}, not {load.cpu:g}. "
            "Start the work yourself, and use --load live."
        )


def measure_models(
    runner: Runner,
    store: Store,
    models: Sequence[Model],
    plan: TimingPlan,
    after_visit: Callable[[int], None],
    clock: Clock = time.monotonic,
    on_wait: Callable[[Health], None] = lambda health: None,
) -> list[Measurement | MeasurementError]:
    """Visit the models in turn. `after_visit` gets the round. One that fails is not tried again."""
    rounds: list[list[list[Visit]]] = [[] for _ in models]
    failures: dict[int, MeasurementError] = {}
    start, number = clock(), 0
    models = [model.in_format(runner.target.format) for model in models]
    share_s = plan.seconds / len(models)
    decoders = {i: DecoderTimer(runner, x, share_s) for i, x in enumerate(models) if x.graph.step}
    cooling, health = Cooling(runner, plan.seconds, clock), runner.health()
    while len(failures) < len(models) and (
        number < _LEAST_ROUNDS or clock() - start < plan.seconds
    ):
        for index, model in enumerate(models):
            if index in failures:
                continue
            if plan.load is None:  # under load, heat is part of what is measured
                cooling.wait(health, start + plan.seconds - clock(), on_wait)
            try:
                if index in decoders:
                    effort = LOOP_EFFORT if plan.load is None else LOADED_EFFORT
                    visits = decoders[index].one_round(_setting(plan.load, number), effort)
                else:
                    visits = _one_round(runner, model, plan.load, number)
                rounds[index].append(visits)
            except MeasurementError as error:
                store.record(Role.MODEL, model.name, str(error))
                failures[index] = _cannot_run(model, error)
            else:
                health = visits[-1].health
                for visit in visits:
                    store.record(Role.MODEL, model.name, visit)
            after_visit(number + 1)
        number += 1

    def result(index: int, model: Model) -> Measurement:
        if index in decoders:
            found = decoders[index].summary(plan.statistic, plan.load)
        else:
            found = summarise(model, str(runner.target), rounds[index], plan.statistic, plan.load)
        cautions = model.cautions_after_run(runner.target.runtime)
        return replace(found, warnings=(*cautions, *found.warnings))

    return [failures.get(index) or result(index, model) for index, model in enumerate(models)]


def _setting(load: Load | Literal["live"] | None, number: int) -> LoopSetting:
    kind = KINDS[number % len(KINDS)]
    background = BackgroundLoad(load.cpu, kind) if isinstance(load, Load) else None
    return LoopSetting(background, reads_load=load is not None)


def _one_round(
    runner: Runner, model: Model, load: Load | Literal["live"] | None, number: int
) -> list[Visit]:
    if load is not None:
        return [runner.time_loop(model, _setting(load, number), LOADED_EFFORT, MODEL_TIMEOUT_S)]
    loop = runner.time_loop(model, LoopSetting(), LOOP_EFFORT, MODEL_TIMEOUT_S)
    if loop.summarised:  # a phone cannot wait for calm
        return [loop]
    return [loop, runner.time(model, WHOLE_EFFORT, MODEL_TIMEOUT_S)]


def _cannot_run(model: Model, error: MeasurementError) -> MeasurementError:
    what = "that its weights are beside it" if model.graph.step else "its --shape and --value"
    return MeasurementError(
        quoting(
            f"{model.name}: The runtime cannot run this model. Check {what}. "
            "`latpred predict` can still estimate it.",
            "The runtime",
            error,
        )
    )
