"""Running models on a device: measuring them, and checking predictions against that."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, cast

from latpred.api.batches import OnError, for_each, step_options
from latpred.api.targets import target_to_run, waiting_for
from latpred.device.connection import known_address
from latpred.device.registry import check_has_agent
from latpred.device.runner import LoadedRunner
from latpred.errors import LatpredError, UsageError
from latpred.formats.options import Shapes, Values
from latpred.loading.models import Model, ModelLike
from latpred.predictors.load import Load, LoadLike, mean_load, parse_load
from latpred.profiler.evaluation import Evaluation, evaluation_of
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.cooling import COOLING, describe_heat
from latpred.profiler.timing.protocol import Measurement, default_seconds, measure_models
from latpred.profiler.timing.store import open_store
from latpred.profiler.timing.under_load import check_creatable, measure_under_load
from latpred.profiles import library
from latpred.profiles.methods import check_available, check_method, predict_graph
from latpred.profiles.profile import Profile
from latpred.profiles.target import Target, TargetQuery
from latpred.quantities import parse_duration


def measure(model: ModelLike, device: str, **options: Any) -> Measurement:
    """Run `model` on `device` and time it. The options are those of `measure_many`."""
    (result,) = measure_many([model], device, **options)
    if isinstance(result, LatpredError):
        raise result
    return result


def measure_many(
    models: Iterable[ModelLike],
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    training: bool = False,
    batch: int | None = None,
    duration: str | float | None = None,
    load: LoadLike = None,
    shapes: Shapes = None,
    values: Values = None,
    on_error: OnError = "raise",
    progress: bool = False,
) -> list[Measurement | LatpredError]:
    """Time the models side by side. With `on_error="return"`, an error takes a bad one's place."""
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    address, asked = known_address(query.device), parse_load(load)
    loaded = for_each(
        models, step_options(query, batch, shapes, values), lambda model: model, on_error
    )
    by_target = defaultdict(list)
    for index, model in enumerate(loaded):
        model_format = model.format if isinstance(model, Model) else None
        by_target[target_to_run(query, address, model_format)].append(index)
    results: dict[int, Measurement | LatpredError] = {}
    for target, indices in by_target.items():
        own = [loaded[i] for i in indices]
        timed = measure_loaded(own, target, duration, on_error, progress, asked)
        results.update(zip(indices, timed[0], strict=True))
    return [results[index] for index in range(len(loaded))]


def evaluate(
    models: Iterable[ModelLike],
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    training: bool = False,
    batch: int | None = None,
    method: str = "kernel",
    calibrated: bool = True,
    duration: str | float | None = None,
    load: LoadLike = None,
    shapes: Shapes = None,
    values: Values = None,
    plot: str | os.PathLike[str] | None = None,
    nn_meter_budget: str | float | None = None,
    on_error: OnError = "raise",
    progress: bool = False,
) -> Evaluation:
    """Predict and measure the models. With `on_error="return"`, bad ones are listed in `errors`."""
    from latpred.report.charts import check_plot_path
    from latpred.report.evaluation_chart import plot_evaluation

    check_method(method)
    asked = parse_load(load)
    if nn_meter_budget is not None and load is not None:
        raise UsageError("nn-Meter's recipe knows no load. Leave out --nn-meter-budget or --load.")
    if nn_meter_budget is not None:
        nn_meter_budget = parse_duration(nn_meter_budget, "--nn-meter-budget", least_s=1)
    chart_path = None if plot is None else check_plot_path(plot)
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    if query.trains and nn_meter_budget is not None:
        raise UsageError("nn-Meter's recipe knows no training. Leave out --nn-meter-budget.")
    candidates = library.matching_entries(query)
    options = step_options(query, batch, shapes, values)
    loaded = for_each(models, options, lambda model: model, on_error)
    if not loaded:
        raise UsageError("There is nothing to evaluate. Give at least one model.")
    formats = (model.format for model in loaded if isinstance(model, Model) and model.format)
    profile = library.open_profile(library.best_entry(candidates, next(formats, None)), calibrated)
    check_available(method, profile)
    if load is not None:
        profile.required_load_model()
    target = profile.record.target
    measured, version = measure_loaded(loaded, target, duration, on_error, progress, asked)
    good = [
        (model, result)
        for model, result in zip(loaded, measured, strict=True)
        if isinstance(model, Model) and isinstance(result, Measurement)
    ]
    errors = [result for result in measured if isinstance(result, LatpredError)]
    if not good:
        raise type(errors[0])("\n".join(map(str, errors)))
    read = mean_load([Load(**x.load) for _, x in good if x.load]) if asked else None
    predicted = {
        name: [predict_graph(model, profile, name, read) for model, _ in good]
        for name in profile.methods
    }
    if load is not None:
        predicted["ignoring-load"] = [predict_graph(model, profile, method) for model, _ in good]
    by_method = {name: list(map(float, predictions)) for name, predictions in predicted.items()}
    if nn_meter_budget is not None:
        by_method["nn-meter-recipe"] = _by_lone_kernels(
            [model for model, _ in good], profile, nn_meter_budget, progress
        )
    pairs = list(zip(predicted[method], (result for _, result in good), strict=True))
    evaluation = evaluation_of(pairs, profile.record, version, errors, by_method)
    if chart_path:
        plot_evaluation(evaluation, chart_path)
    return evaluation


def _by_lone_kernels(
    models: Sequence[Model], profile: Profile, seconds: float, progress: bool
) -> list[float]:
    from latpred.profiler.lone_kernels import predict_from_lone_kernels
    from latpred.report.progress import timed_progress

    target = replace(profile.record.target, threads=profile.record.target.threads or 1)
    graphs = [model.in_format(target.format).graph for model in models]
    with waiting_for(target, progress) as runner, timed_progress(seconds, progress) as report:
        return predict_from_lone_kernels(
            graphs,
            runner,
            profile.record.rules,
            Deadline(time.monotonic() + seconds),
            lambda n: report("Timing lone kernels", f"network {n}"),
        )


def measure_loaded(
    loaded: Sequence[Model | LatpredError],
    target: Target,
    duration: str | float | None,
    on_error: OnError,
    progress: bool,
    load: Load | Literal["live"] | None = None,
) -> tuple[list[Measurement | LatpredError], str | None]:
    """The results in the order of `loaded`, and the version of the runtime if it was needed."""
    from latpred.report.progress import timed_progress

    models = [model for model in loaded if isinstance(model, Model)]
    seconds = default_seconds(len(models))
    if duration is not None:
        seconds = parse_duration(duration, "--duration", least_s=0.1)
    if not models:
        return [error for error in loaded if isinstance(error, LatpredError)], None

    if load is not None:
        check_creatable(load)
        check_has_agent(target.device, known_address(target.device))

    target = replace(target, threads=target.threads or 1)
    with (
        waiting_for(target, progress) as runner,
        open_store(target.folder, runner.platform) as store,
        timed_progress(seconds, progress) as report,
    ):

        def on_round(number: int) -> None:
            report(f"Measuring on {target}", f"round {number}")

        if load is None:
            timed = measure_models(
                runner,
                store,
                models,
                seconds,
                on_round,
                on_wait=lambda health: report(COOLING, describe_heat(health)),
            )
        else:
            agent = cast(LoadedRunner, runner)
            timed = measure_under_load(agent, store, models, load, seconds, on_round)
    for result in timed:
        if on_error == "raise" and isinstance(result, LatpredError):
            raise result
    remaining = iter(timed)
    results = [next(remaining) if isinstance(model, Model) else model for model in loaded]
    return results, runner.platform.runtime_version
