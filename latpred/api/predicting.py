"""Predicting, which needs a profile and no device."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, overload

from latpred.api.batches import OnError, Shapes, Values, for_each, input_options
from latpred.device.target import TargetQuery
from latpred.errors import LatpredError
from latpred.formats.recognition import Format
from latpred.loading.models import Model, ModelLike
from latpred.predictors import library
from latpred.predictors.methods import check_method, predict_graph
from latpred.predictors.prediction import Prediction
from latpred.predictors.profile import Profile


def predict(
    model: ModelLike,
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    method: str = "kernel",
    calibrated: bool = True,
    shapes: Shapes = None,
    values: Values = None,
) -> Prediction:
    """How long one inference of `model` takes on `device`, without running it."""
    (prediction,) = predict_many(
        [model],
        device,
        runtime=runtime,
        provider=provider,
        threads=threads,
        method=method,
        calibrated=calibrated,
        shapes=shapes,
        values=values,
    )
    return prediction


@overload
def predict_many(
    models: Iterable[ModelLike], device: str, *, on_error: Literal["raise"] = ..., **options: Any
) -> list[Prediction]: ...
@overload
def predict_many(
    models: Iterable[ModelLike], device: str, *, on_error: Literal["return"], **options: Any
) -> list[Prediction | LatpredError]: ...
def predict_many(
    models: Iterable[ModelLike], device: str, *, on_error: OnError = "raise", **options: Any
) -> list[Prediction] | list[Prediction | LatpredError]:
    """`predict` for each model. With `on_error="return"`, a bad model's error takes its place."""
    return _predict_each(models, device, on_error, **options)


def _predict_each(
    models: Iterable[ModelLike],
    device: str,
    on_error: OnError,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    method: str = "kernel",
    calibrated: bool = True,
    shapes: Shapes = None,
    values: Values = None,
) -> list[Prediction | LatpredError]:
    check_method(method)
    candidates = library.matching_entries(TargetQuery.parse(device, runtime, provider, threads))

    @cache
    def profile_for(model_format: Format | None) -> Profile:
        return library.open_profile(library.best_entry(candidates, model_format), calibrated)

    def predict_one(model: Model) -> Prediction:
        return predict_graph(model, profile_for(model.format), method)

    if len(candidates) == 1:
        profile_for(None)  # a damaged one is reported once, not for each model
    return for_each(models, input_options(shapes, values), predict_one, on_error)
