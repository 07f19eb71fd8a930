"""Predicting, which needs a profile and no device."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias, cast, overload

from latpred.api.batches import step_options
from latpred.device.load_reading import read_live_load
from latpred.errors import LatpredError, UsageError
from latpred.files import FilePath
from latpred.formats.options import Shapes, Values
from latpred.loading.batches import OnError, several, stream
from latpred.loading.folders import is_folder, with_folders_opened
from latpred.loading.models import Model, ModelLike, load_model
from latpred.predictors.load import LoadLike
from latpred.profiles.ahead import timed_ahead, timed_in_place
from latpred.profiles.library import choose_profile
from latpred.profiles.limits import GateLimits
from latpred.profiles.prediction import Prediction
from latpred.profiles.predictor import predictor_for
from latpred.profiles.ranking import Predictor, means_all_devices, ranker_for
from latpred.profiles.target import TargetQuery
from latpred.report.charts import check_plot_path
from latpred.report.ranking import plot_predictions

Models: TypeAlias = Iterable[ModelLike] | os.PathLike[str]


@dataclass(frozen=True)
class _AllWanted:
    """Models that may be read ahead, which a generator that waits for results may not."""

    models: Iterable[ModelLike]

    def __iter__(self) -> Iterator[ModelLike]:
        return iter(self.models)


def predict(
    model: ModelLike,
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    training: bool = False,
    batch: int | None = None,
    method: str = "kernel",
    calibrated: bool = True,
    load: LoadLike = None,
    shapes: Shapes = None,
    values: Values = None,
    statistic: str | None = None,
    signature: str | None = None,
    precision: str | None = None,
    prompt_tokens: int | None = None,
    context_tokens: int | None = None,
    plot: FilePath | None = None,
    max_latency: str | float | None = None,
    max_memory: str | float | None = None,
    advice: bool = False,
) -> Prediction:
    """Predict how long one inference of a model takes on a profiled device.

    Where `runtime`, `provider` and `threads` leave a choice, it takes a measured profile, then
    the model file's own runtime, then the fewest threads.

    Args:
        model: A model file's path, a zoo name, an ONNX model, a built graph or a PyTorch module.
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        training: One training step in PyTorch instead of one inference.
        batch: The number of samples in that training step. The default is 64.
        method: `kernel`, or one of the baselines `layer`, `lookup`, `flops-bytes` and `flops`.
        statistic: Which of `best`, `mean` and `p90` is `latency_ms`. The default is `best`, or
            under load `mean`.
        calibrated: Whether to apply the profile's calibration, if it has one.
        load: Other work on the device: `live`, a number such as 0.5, or figures by name.
        shapes: The shapes of inputs with free dimensions, or the sizes of named dimensions.
        values: The values of inputs that decide a branch, a loop or a shape.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        precision: What if the model were `int8` or `float32`, or a language model `int4`?
        prompt_tokens: The length of a language model's prompt. The default is 128.
        context_tokens: The context at which it adds a token. The default is one after the prompt.
        plot: A `.png`, `.svg` or `.pdf` file, for a language model's speed and memory by context.
        max_latency: A limit such as `100ms`, or a number of ms. `within_limits` has the verdict.
        max_memory: A limit on the peak memory, such as `1gb`, or a number of bytes.
        advice: Whether to price changes that would make it faster, in the result's `advice`.
    """
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    limits = GateLimits.parse(max_latency, max_memory)
    if means_all_devices(query):
        raise UsageError(
            "Name one device, or rank them all with latpred.predict_many([model], 'all')."
        )
    path = None if plot is None else check_plot_path(plot)
    predictor = predictor_for(
        query,
        method,
        statistic,
        calibrated,
        load,
        read_live_load,
        False,
        precision,
        bool(path),
        advice,
    )
    options = step_options(
        query, batch, shapes, values, signature, prompt_tokens, context_tokens, precision
    )
    options = replace(options, needs_weights=False)
    result = _checked(predictor(load_model(model, options)), limits)
    if path is not None:
        plot_predictions([result], path)
    return result


@overload
def predict_many(
    models: Models, device: str, *, on_error: Literal["raise"] = ..., **options: Any
) -> list[Prediction]: ...
@overload
def predict_many(
    models: Models, device: str, *, on_error: Literal["return"], **options: Any
) -> list[Prediction | LatpredError]: ...
def predict_many(
    models: Models,
    device: str,
    *,
    on_error: OnError = "raise",
    plot: FilePath | None = None,
    **options: Any,
) -> list[Prediction] | list[Prediction | LatpredError]:
    """All that `predict_each` yields, as a list.

    Args:
        models: The models, each as for `predict`, or a folder of model files.
        device: The device's name. `local` is this machine, and `all` ranks the devices.
        on_error: `raise`, or `return` to give a bad model's error in place of its prediction.
        plot: A `.png`, `.svg` or `.pdf` file, for a chart of the devices for each model,
            or of language models against their context.
        **options: The keywords of `predict_each`.
    """
    path = None if plot is None else check_plot_path(plot)
    options = {"by_context": path is not None} | options
    wanted = models if is_folder(models) else _AllWanted(several(cast(Any, models)))
    results = list(predict_each(wanted, device, on_error=on_error, **options))
    if path is not None and (good := [x for x in results if isinstance(x, Prediction)]):
        plot_predictions(good, path)
    return results


def predict_each(
    models: Models,
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    training: bool = False,
    batch: int | None = None,
    method: str = "kernel",
    calibrated: bool = True,
    load: LoadLike = None,
    shapes: Shapes = None,
    values: Values = None,
    on_error: OnError = "raise",
    jobs: int = 1,
    statistic: str | None = None,
    signature: str | None = None,
    precision: str | None = None,
    prompt_tokens: int | None = None,
    context_tokens: int | None = None,
    by_context: bool = False,
    max_latency: str | float | None = None,
    max_memory: str | float | None = None,
    advice: bool = False,
) -> Iterator[Any]:
    """Predict each model, in order and as the results are asked for.

    For the device `all`, a model gets one prediction for each device and provider, the fastest
    first. These also have `device`, `runtime`, `provider` and `threads`.

    Args:
        models: The models, each as for `predict`, or a folder of model files.
        device: The device's name. `local` is this machine, and `all` ranks the devices.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        training: One training step in PyTorch instead of one inference.
        batch: The number of samples in that training step. The default is 64.
        method: `kernel`, or one of the baselines `layer`, `lookup`, `flops-bytes` and `flops`.
        statistic: Which of `best`, `mean` and `p90` is `latency_ms`. The default is `best`, or
            under load `mean`.
        calibrated: Whether to apply the profile's calibration, if it has one.
        load: Other work on the device: `live`, a number such as 0.5, or figures by name.
        shapes: The shapes of inputs with free dimensions, or the sizes of named dimensions.
        values: The values of inputs that decide a branch, a loop or a shape.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        precision: What if the model were `int8` or `float32`, or a language model `int4`?
        prompt_tokens: The length of a language model's prompt. The default is 128.
        context_tokens: The context at which it adds a token. The default is one after the prompt.
        by_context: Whether a language model on a named device gets `by_context`, for a chart.
        on_error: `raise`, or `return` to give a bad model's error in place of its prediction.
        jobs: The number of processes, or -1 for one on each core.
        max_latency: A limit such as `100ms`, or a number of ms. `within_limits` has the verdict.
        max_memory: A limit on the peak memory, such as `1gb`, or a number of bytes.
        advice: Whether to price changes that would make it faster, in the result's `advice`.
    """
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    limits = GateLimits.parse(max_latency, max_memory)

    ranks = means_all_devices(query)
    curves = by_context and not ranks

    def predictor_of(target: TargetQuery) -> Predictor:
        return predictor_for(
            target,
            method,
            statistic,
            calibrated,
            load,
            read_live_load,
            jobs != 1,
            precision,
            curves,
            advice,
        )

    if ranks and (query.trains or load is not None):
        raise UsageError("Name a device for --training and --load. `all` ranks idle inference.")
    if ranks and advice:
        raise UsageError("Name a device for --advice. `all` only ranks them.")
    action: Callable[[Model], Any] = (
        ranker_for(query, predictor_of) if ranks else predictor_of(query)
    )
    given: Any = [models] if is_folder(models) else models
    options = step_options(
        query, batch, shapes, values, signature, prompt_tokens, context_tokens, precision
    )
    options = replace(options, needs_weights=False)
    given, profile_of = several(given), partial(choose_profile, query, None, calibrated)
    is_usual = method == "kernel" and jobs == 1 and not (ranks or load is not None or precision)
    if is_usual and isinstance(models, _AllWanted):
        given = timed_ahead(given, profile_of)
    elif is_usual and isinstance(models, list | tuple):
        given = timed_in_place(models, profile_of)
    results = stream(with_folders_opened(given), options, action, on_error, jobs)
    each = (x for result in results for x in (result if isinstance(result, list) else [result]))
    return (_checked(x, limits) if isinstance(x, Prediction) else x for x in each)


def _checked(prediction: Prediction, limits: GateLimits) -> Prediction:
    checks = limits.check(prediction)
    return replace(prediction, limits=checks) if checks else prediction
