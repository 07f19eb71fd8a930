"""Times the user's models on a device."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal

from latpred.device.connection import connect, known_address
from latpred.device.registry import check_has_agent, exclusive_use
from latpred.device.runner import DecoderRunner, DecoderSteps, MemoryRunner, Runner
from latpred.device.target_choice import target_to_run
from latpred.errors import LatpredError, MeasurementError
from latpred.loading.batches import OnError
from latpred.loading.decoders import token_step
from latpred.loading.models import Model
from latpred.predictors.load import Load
from latpred.predictors.statistic import Statistic
from latpred.profiler.progress import Progress
from latpred.profiler.slowdown.recording import Loop, stored_loops
from latpred.profiler.slowdown.watching import ReferenceWatch
from latpred.profiler.timing.cooling import COOLING, describe_heat
from latpred.profiler.timing.decoders import DECODER_RUNTIME, STEP_TIMEOUT_S, refusal_of
from latpred.profiler.timing.measurement import Measurement
from latpred.profiler.timing.protocol import (
    TimingPlan,
    check_creatable,
    default_seconds,
    measure_models,
)
from latpred.profiler.timing.store import Role, open_store
from latpred.profiles.decoders import preferred_format
from latpred.profiles.platform import Platform
from latpred.profiles.target import Target, TargetQuery

_REFERENCE_SHARE, _LEAST_REFERENCE_ROUNDS = 0.25, 3
_MEMORY_TIMEOUT_S = 120


@dataclass(frozen=True)
class MeasuringOptions:
    progress: Progress
    seconds: float | None = None  # by default it grows with the number of models
    load: Load | Literal["live"] | None = None
    on_error: OnError = "raise"
    statistic: Statistic = "best"


@dataclass(frozen=True)
class Measured:
    results: list[Measurement | LatpredError]  # in the order of the models
    platform: Platform | None = None  # None if no model was fit to run
    reference_loops: Sequence[Loop] = ()


@contextmanager
def waiting_for(target: Target, progress: Progress) -> Iterator[Runner]:
    """A runner, once no other process is timing on its device."""

    def on_wait() -> None:
        progress.note(f"Waiting for another latpred process to finish timing on '{target.device}'.")

    address = known_address(target.device)
    with exclusive_use(target.device, on_wait), connect(target, address) as runner:
        yield runner


def measure_on_device(
    loaded: Sequence[Model | LatpredError], query: TargetQuery, options: MeasuringOptions
) -> list[Measurement | LatpredError]:
    """Each model runs on the target that suits its format."""
    address, by_target = known_address(query.device), defaultdict(list)
    for index, model in enumerate(loaded):
        model_format = preferred_format(model) if isinstance(model, Model) else None
        own = query
        if isinstance(model, Model) and model.graph.step and not address.adb:
            own = replace(query, runtime=query.runtime or DECODER_RUNTIME)
        by_target[target_to_run(own, address, model_format)].append(index)
    results: dict[int, Measurement | LatpredError] = {}
    for target, indices in by_target.items():
        measured = measure_on_target(
            [loaded[i] for i in indices], target, options, measures_memory=True
        )
        results.update(zip(indices, measured.results, strict=True))
    return [results[index] for index in range(len(loaded))]


def _peak_bytes(runner: Runner, model: Model) -> int | None:
    """Timing the model says why, if it cannot run."""
    try:
        if model.graph.step and isinstance(runner, DecoderRunner):
            use = runner.decoder_memory(DecoderSteps(model, token_step(model)), STEP_TIMEOUT_S)
        else:
            use = (
                runner.memory(model, _MEMORY_TIMEOUT_S)
                if isinstance(runner, MemoryRunner)
                else None
            )
    except MeasurementError:
        return None
    return use.peak_bytes if use else None


def measure_on_target(
    loaded: Sequence[Model | LatpredError],
    target: Target,
    options: MeasuringOptions,
    references: Sequence[Model] = (),
    measures_memory: bool = False,
) -> Measured:
    """The `references` are timed between the models."""
    models, load = [model for model in loaded if isinstance(model, Model)], options.load
    if not models:
        return Measured([error for error in loaded if isinstance(error, LatpredError)])
    if load is not None:
        check_creatable(load)
        check_has_agent(target.device, known_address(target.device))
    seconds = options.seconds or default_seconds(len(models))
    target = replace(target, threads=target.threads or 1)
    with (
        waiting_for(target, options.progress) as runner,
        open_store(target.folder, runner.platform) as store,
        options.progress.timed(seconds) as report,
    ):
        loaded = [(refusal_of(x, runner) or x) if isinstance(x, Model) else x for x in loaded]
        errors = [x for x in loaded if isinstance(x, LatpredError)]
        if errors and options.on_error == "raise":
            raise errors[0]
        if not (models := [x for x in loaded if isinstance(x, Model)]):
            return Measured([*errors])
        if any(x.graph.step for x in models):
            report(f"Measuring on {target}", "the peak memory")
        # First, while the agent holds no model, so that the device needs room for only one copy.
        peaks = [
            _peak_bytes(runner, x) if measures_memory or x.graph.step else None for x in models
        ]
        watch = ReferenceWatch(runner, store, references, time.monotonic, Role.DRIFT)

        def after_visit(number: int) -> None:
            report(f"Measuring on {target}", f"round {number}")
            watch.keep_share(_REFERENCE_SHARE)

        timed = measure_models(
            runner,
            store,
            models,
            TimingPlan(seconds, options.statistic, load),
            after_visit,
            time.monotonic,
            on_wait=lambda health: report(COOLING, describe_heat(health)),
        )
        watch.complete_rounds(_LEAST_REFERENCE_ROUNDS)
        loops = stored_loops(store, Role.DRIFT, watch.since)
    for result in timed:
        if options.on_error == "raise" and isinstance(result, LatpredError):
            raise result
    remaining = (
        replace(x, peak_memory_bytes=peak) if isinstance(x, Measurement) else x
        for x, peak in zip(timed, peaks, strict=True)
    )
    results = [next(remaining) if isinstance(model, Model) else model for model in loaded]
    return Measured(results, runner.platform, loops)
