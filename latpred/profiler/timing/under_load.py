"""Under load, latency is the mean: waiting for the core is what is measured, and not noise."""

import time
from collections.abc import Callable, Sequence
from statistics import fmean, median
from typing import Literal, cast

from latpred.device.runner import KINDS, BackgroundLoad, Effort, LoadedRunner, Visit
from latpred.errors import MeasurementError, UsageError
from latpred.loading.models import Model
from latpred.predictors.load import Load, mean_load
from latpred.profiler.timing.budget import Clock
from latpred.profiler.timing.cooling import health_warnings
from latpred.profiler.timing.protocol import MODEL_TIMEOUT_S, Measurement, cannot_run
from latpred.profiler.timing.store import Role, Store

# Long enough for many turns of the scheduler. Waiting for calm would dodge the load.
LOADED_EFFORT = Effort(runs=2, seconds=0.3, patience_s=0)
MOST_CREATED_CPU = 8
_LEAST_ROUNDS = 4
_NOTABLE_GAP = 0.15


def check_creatable(load: Load | Literal["live"] | None) -> None:
    if isinstance(load, Load) and load.cpu > MOST_CREATED_CPU:
        raise UsageError(
            f"latpred creates a load of at most cpu={MOST_CREATED_CPU}, not {load.cpu:g}. "
            "Start the work yourself, and use --load live."
        )


def measure_under_load(
    runner: LoadedRunner,
    store: Store,
    models: Sequence[Model],
    load: Load | Literal["live"],
    seconds: float,
    on_round: Callable[[int], None],
    clock: Clock = time.monotonic,
) -> list[Measurement | MeasurementError]:
    """Visit the models in turn, beside a load that is created or the device's own."""
    visits: list[list[Visit]] = [[] for _ in models]
    failures: dict[int, MeasurementError] = {}
    start, rounds = clock(), 0
    models = [model.in_format(runner.target.format) for model in models]
    while len(failures) < len(models) and (rounds < _LEAST_ROUNDS or clock() - start < seconds):
        kind = KINDS[rounds % len(KINDS)]
        background = BackgroundLoad(load.cpu, kind) if isinstance(load, Load) else None
        for index, model in enumerate(models):
            if index in failures:
                continue
            try:
                visit = runner.time_loaded(model, background, LOADED_EFFORT, MODEL_TIMEOUT_S)
                visits[index].append(visit)
                store.record(Role.MODEL, model.name, visit)
            except MeasurementError as error:
                store.record(Role.MODEL, model.name, str(error))
                failures[index] = cannot_run(model, error)
            on_round(rounds + 1)
        rounds += 1
    target = f"{runner.target}, under load"
    return [failures.get(i) or _summarise(x, target, visits[i], load) for i, x in enumerate(models)]


def _summarise(
    model: Model, target: str, visits: Sequence[Visit], asked: Load | Literal["live"]
) -> Measurement:
    found = mean_load([cast(Load, visit.load) for visit in visits])
    warnings = [*model.graph.assumptions, *health_warnings(visit.health for visit in visits)]
    if isinstance(asked, Load):
        if others := [name for name in asked.to_dict() if name != "cpu"]:
            warnings.append(f"Only cpu is created to order, so {', '.join(others)} stayed as is.")
        if abs((1 + found.cpu) / (1 + asked.cpu) - 1) > _NOTABLE_GAP:
            warnings.append(
                f"The load came to cpu={found.cpu:.2f}, not {asked.cpu:g}. "
                "Other programs add to it, so close them."
            )
    return Measurement(
        model=model.name,
        target=target,
        latency_ms=fmean(cast(float, visit.mean_ms) for visit in visits),
        median_ms=median(sample for visit in visits for sample in visit.whole_ms),
        rounds=len(visits),
        reference_ms=None,
        warnings=tuple(warnings),
        load=found.to_dict(),
    )
