"""Predicts and measures the same models, by every method."""

import time
from collections.abc import Sequence
from dataclasses import replace

from latpred.device.references import reference_models
from latpred.errors import LatpredError, Lines, UsageError
from latpred.loading.models import Model
from latpred.predictors.load import Load, mean_load
from latpred.profiler.evaluation import Evaluation, evaluation_of
from latpred.profiler.measuring import MeasuringOptions, measure_on_target, waiting_for
from latpred.profiler.progress import Progress
from latpred.profiler.slowdown.fitting import drift_of
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.measurement import Measurement
from latpred.profiles.decoders import predict_model
from latpred.profiles.methods import check_available
from latpred.profiles.predicting import predict_graph
from latpred.profiles.profile import Profile


def evaluate_profile(
    profile: Profile,
    loaded: Sequence[Model | LatpredError],
    method: str,
    options: MeasuringOptions,
    nn_meter_seconds: float | None = None,
) -> Evaluation:
    check_available(method, profile)
    if nn_meter_seconds is not None and options.statistic != "best":
        raise UsageError("nn-Meter's recipe knows only the best time. Leave out --statistic.")
    if options.load is not None:
        profile.required_load_model()
    target, slowdown = profile.record.target, profile.record.slowdown
    watched = slowdown.references if slowdown and options.load is None else ()
    measured = measure_on_target(loaded, target, options, reference_models(watched, target))
    good = [
        (model, result)
        for model, result in zip(loaded, measured.results, strict=True)
        if isinstance(model, Model) and isinstance(result, Measurement)
    ]
    errors = [result for result in measured.results if isinstance(result, LatpredError)]
    if not good:
        raise type(errors[0])(Lines(*map(str, errors)))
    models = [model for model, _ in good]
    load = mean_load([Load(**x.load) for _, x in good if x.load]) if options.load else None
    statistic = good[0][1].statistic
    predicted = {
        name: [predict_graph(model, profile, name, load, statistic) for model in models]
        for name in profile.methods
        if name != method
    }
    chosen = [predict_model(model, profile, method, load, statistic) for model in models]
    predicted = {name: predicted.get(name, chosen) for name in profile.methods}
    if load is not None:
        predicted["ignoring-load"] = [
            predict_graph(model, profile, method, None, statistic) for model in models
        ]
    by_method = {name: list(map(float, predictions)) for name, predictions in predicted.items()}
    if nn_meter_seconds is not None:
        by_method["nn-meter-recipe"] = _by_lone_kernels(
            models, profile, nn_meter_seconds, options.progress
        )
    pairs = list(zip(chosen, (result for _, result in good), strict=True))
    drift = drift_of(slowdown, measured.reference_loops) if slowdown else {}
    return evaluation_of(pairs, profile, measured.platform, errors, by_method, drift)


def _by_lone_kernels(
    models: Sequence[Model], profile: Profile, seconds: float, progress: Progress
) -> list[float]:
    from latpred.profiler.lone_kernels import predict_from_lone_kernels

    target = replace(profile.record.target, threads=profile.record.target.threads or 1)
    graphs = [model.in_format(target.format).graph for model in models]
    with waiting_for(target, progress) as runner, progress.timed(seconds) as report:
        return predict_from_lone_kernels(
            graphs,
            runner,
            profile.record.rules,
            Deadline(time.monotonic() + seconds),
            lambda n: report("Timing lone kernels", f"network {n}"),
        )
