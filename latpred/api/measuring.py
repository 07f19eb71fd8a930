"""Running models on a device: measuring them, and checking predictions against that."""

import os
from collections.abc import Iterable
from typing import Any

from latpred.api.batches import measuring_options, step_options
from latpred.device.connection import known_address
from latpred.errors import LatpredError, UsageError
from latpred.formats.options import Shapes, Values
from latpred.loading.batches import OnError, load_each
from latpred.loading.models import Model, ModelLike
from latpred.predictors.load import LoadLike
from latpred.profiler.evaluating import evaluate_profile
from latpred.profiler.evaluation import Evaluation
from latpred.profiler.measuring import measure_on_device
from latpred.profiler.timing.measurement import Measurement
from latpred.profiles import library
from latpred.profiles.decoders import preferred_format
from latpred.profiles.methods import check_method
from latpred.profiles.target import TargetQuery
from latpred.quantities import parse_duration


def measure(model: ModelLike, device: str, **options: Any) -> Measurement:
    """Run a model on a device and time it. It needs no profile.

    Args:
        model: A model file's path, a zoo name, an ONNX model, a built graph or a PyTorch module.
        device: The device's name. `local` is this machine.
        **options: The keywords of `measure_many`.
    """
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
    statistic: str | None = None,
    signature: str | None = None,
    prompt_tokens: int | None = None,
    context_tokens: int | None = None,
    precision: str | None = None,
) -> list[Measurement | LatpredError]:
    """Run several models on a device and time them, in turns so that they share its noise.

    Args:
        models: The models, each as for `measure`.
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        training: One training step in PyTorch instead of one inference.
        batch: The number of samples in that training step. The default is 64.
        statistic: Which of `best`, `mean` and `p90` is `latency_ms`. The default is `best`, or
            under load `mean`.
        duration: How long to measure, such as `30s`. The default is 6 s, and 3 s for each model.
        load: Other work to create on the device, such as `0.5`, or `live` for its own.
        shapes: The shapes of inputs with free dimensions, or the sizes of named dimensions.
        values: The values of inputs that decide a branch, a loop or a shape.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        prompt_tokens: The length of a language model's prompt. The default is 128.
        context_tokens: The context at which it adds a token. The default is one after the prompt.
        precision: `float32`, `int8` or `int4`, for a language model's config.json or zoo name.
        on_error: `raise`, or `return` to put a bad model's error in its place in the list.
        progress: Whether to show progress on stderr.
    """
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    known_address(query.device)  # before the models are read
    options = measuring_options(duration, progress, load, on_error, statistic)
    inputs = step_options(
        query, batch, shapes, values, signature, prompt_tokens, context_tokens, precision
    )
    loaded = load_each(models, inputs, on_error)
    _check_precision(loaded, precision)
    return measure_on_device(loaded, query, options)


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
    statistic: str | None = None,
    signature: str | None = None,
    prompt_tokens: int | None = None,
    context_tokens: int | None = None,
    precision: str | None = None,
) -> Evaluation:
    """Predict and measure models, and compare the two.

    Args:
        models: The models, each as for `predict`.
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        training: One training step in PyTorch instead of one inference.
        batch: The number of samples in that training step. The default is 64.
        method: `kernel`, or one of the baselines `layer`, `lookup`, `flops-bytes` and `flops`.
        calibrated: Whether to apply the profile's calibration, if it has one.
        statistic: Which of `best`, `mean` and `p90` is scored first. The default is `best`, or
            under load `mean`.
        duration: How long to measure, such as `30s`. The default is 6 s, and 3 s for each model.
        load: Other work to create on the device, such as `0.5`, or `live` for its own.
        shapes: The shapes of inputs with free dimensions, or the sizes of named dimensions.
        values: The values of inputs that decide a branch, a loop or a shape.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        prompt_tokens: The length of a language model's prompt. The default is 128.
        context_tokens: The context at which it adds a token. The default is one after the prompt.
        precision: `float32`, `int8` or `int4`, for a language model's config.json or zoo name.
        plot: A `.png`, `.svg` or `.pdf` file for a chart of predicted against measured times.
        nn_meter_budget: Also score nn-Meter's recipe, after measuring for it this long.
        on_error: `raise`, or `return` to list bad models in the result's `errors`.
        progress: Whether to show progress on stderr.
    """
    from latpred.report.charts import check_plot_path
    from latpred.report.evaluation_chart import plot_evaluation

    check_method(method)
    options = measuring_options(duration, progress, load, on_error, statistic)
    if nn_meter_budget is not None and load is not None:
        raise UsageError("nn-Meter's recipe knows no load. Leave out --nn-meter-budget or --load.")
    if nn_meter_budget is not None:
        nn_meter_budget = parse_duration(nn_meter_budget, "--nn-meter-budget", least_s=1)
    chart_path = None if plot is None else check_plot_path(plot)
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    if query.trains and nn_meter_budget is not None:
        raise UsageError("nn-Meter's recipe knows no training. Leave out --nn-meter-budget.")
    candidates = library.matching_entries(query)
    inputs = step_options(
        query, batch, shapes, values, signature, prompt_tokens, context_tokens, precision
    )
    loaded = load_each(models, inputs, on_error)
    _check_precision(loaded, precision)
    if not loaded:
        raise UsageError("There is nothing to evaluate. Give at least one model.")
    formats = filter(None, (preferred_format(x) for x in loaded if isinstance(x, Model)))
    profile = library.open_profile(library.best_entry(candidates, next(formats, None)), calibrated)
    evaluation = evaluate_profile(profile, loaded, method, options, nn_meter_budget)
    if chart_path:
        plot_evaluation(evaluation, chart_path)
    return evaluation


def _check_precision(loaded: Iterable[Model | LatpredError], precision: str | None) -> None:
    for model in loaded if precision is not None else ():
        if not isinstance(model, LatpredError) and (model.format or not model.steps):
            raise UsageError(
                f"{model.name} runs as it is. Leave out --precision, which is for a language "
                "model's config.json or zoo name."
            )
