"""Predicting, which needs a profile and no device."""

from collections.abc import Iterable
from typing import Any, Literal, overload

from latpred.api.batches import OnError, Shapes, Values, for_each, input_options
from latpred.device.target import TargetQuery
from latpred.errors import LatpredError
from latpred.loading.models import ModelLike
from latpred.predictors.library import choose_profile
from latpred.predictors.methods import check_method, predict_graph
from latpred.predictors.prediction import Prediction


def predict(
    model: ModelLike,
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    method: str = "kernel",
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
    shapes: Shapes = None,
    values: Values = None,
) -> list[Prediction | LatpredError]:
    check_method(method)
    profile = choose_profile(TargetQuery.parse(device, runtime, provider, threads))
    options = input_options(shapes, values)
    return for_each(models, options, lambda model: predict_graph(model, profile, method), on_error)
