"""Latency is the least time over brief visits that are spread in time.

Noise only adds time, and comes in spells that last seconds, so consecutive runs share it.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from latpred.device.runner import Effort, Health, Runner, Visit
from latpred.errors import MeasurementError
from latpred.loading.models import Model
from latpred.profiler.timing.budget import Clock
from latpred.profiler.timing.cooling import Cooling, health_warnings
from latpred.profiler.timing.store import Role, Store

WHOLE_EFFORT = Effort(runs=2, seconds=0.04, patience_s=0.1)

_LEAST_ROUNDS = 5
_BASE_SECONDS, _SECONDS_PER_MODEL = 6.0, 3.0
MODEL_TIMEOUT_S = 600.0
_UNSTEADY = 0.05


@dataclass(frozen=True)
class Measurement:
    """A model's measured time. `latency_ms` is undisturbed; `median_ms` is a typical run."""

    model: str
    target: str
    latency_ms: float
    median_ms: float
    rounds: int
    reference_ms: float | None
    warnings: tuple[str, ...] = ()
    load: dict[str, float] | None = None  # as it was read; `latency_ms` is then the mean

    def __float__(self) -> float:
        return self.latency_ms

    def to_dict(self) -> dict[str, object]:
        return {**vars(self), "warnings": list(self.warnings)}


def latency_ms(visits: Sequence[Visit]) -> float:
    return min(min(visit.whole_ms) for visit in visits)


def calm_reference_ms(readings: Sequence[float]) -> float | None:
    """The agent's fixed loop at the calmer moments, which shows how fast the device was running."""
    return sorted(readings)[len(readings) // 5] if readings else None


def summarise(model: Model, target: str, visits: Sequence[Visit]) -> Measurement:
    best = sorted(min(visit.whole_ms) for visit in visits)
    warnings = [*model.graph.assumptions, *health_warnings(visit.health for visit in visits)]
    if (gap := best[:3][-1] / best[0] - 1) > _UNSTEADY:
        warnings.append(
            f"The three best rounds differ by {gap:.0%}, so the device was busy. "
            "Close other programs, or measure for longer with --duration."
        )
    reference_ms = calm_reference_ms([ms for visit in visits for ms in visit.reference_ms])
    typical = median(sample for visit in visits for sample in visit.whole_ms)
    return Measurement(
        model.name, target, best[0], typical, len(visits), reference_ms, tuple(warnings)
    )


def cannot_run(model: Model, error: MeasurementError) -> MeasurementError:
    return MeasurementError(
        f"{model.name}: The runtime cannot run this model: {error}\n"
        "Check its --shape and --value. `latpred predict` can still estimate it."
    )


def default_seconds(models: int) -> float:
    return _BASE_SECONDS + _SECONDS_PER_MODEL * models


def measure_models(
    runner: Runner,
    store: Store,
    models: Sequence[Model],
    seconds: float,
    on_round: Callable[[int], None],
    clock: Clock = time.monotonic,
    on_wait: Callable[[Health], None] = lambda health: None,
) -> list[Measurement | MeasurementError]:
    """Visit the models in turn for `seconds`. A model that fails is not tried again."""
    visits: list[list[Visit]] = [[] for _ in models]
    failures: dict[int, MeasurementError] = {}
    start, rounds = clock(), 0
    models = [model.in_format(runner.target.format) for model in models]
    cooling, health = Cooling(runner, seconds, clock), runner.health()
    while len(failures) < len(models) and (rounds < _LEAST_ROUNDS or clock() - start < seconds):
        for index, model in enumerate(models):
            if index in failures:
                continue
            cooling.wait(health, start + seconds - clock(), on_wait)
            try:
                visits[index].append(runner.time(model, WHOLE_EFFORT, MODEL_TIMEOUT_S))
                health = visits[index][-1].health
                store.record(Role.MODEL, model.name, visits[index][-1])
            except MeasurementError as error:
                store.record(Role.MODEL, model.name, str(error))
                failures[index] = cannot_run(model, error)
            on_round(rounds + 1)
        rounds += 1
    target = str(runner.target)
    return [failures.get(i) or summarise(x, target, visits[i]) for i, x in enumerate(models)]
