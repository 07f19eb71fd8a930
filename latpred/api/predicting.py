"""Predicting, which needs a profile and no device."""

from collections.abc import Iterable
from typing import Any, Literal, overload

from latpred.api.batches import OnError, Shapes, Values, for_each, input_options
from latpred.device.target import TargetQuery
from latpred.errors import LatpredError
from latpred.loading.models import ModelLike, load_model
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
    check_method(method)
    profile = choose_profile(TargetQuery.parse(device, runtime, provider, threads))
    return predict_graph(load_model(model, input_options(shapes, values)), profile, method)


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
    # A mistake in the arguments is not a bad model, so it is raised either way.
    check_method(options.get("method", "kernel"))
    target = (options.get(key) for key in ("runtime", "provider", "threads"))
    choose_profile(TargetQuery.parse(device, *target))
    return for_each(models, lambda model: predict(model, device, **options), on_error)
