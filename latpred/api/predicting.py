"""Predicting, which needs a profile and no device."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeAlias, overload

from latpred.api.batches import OnError, Shapes, Values, input_options, several, stream
from latpred.device.target import TargetQuery
from latpred.errors import LatpredError
from latpred.formats.recognition import FORMAT_NAMES, Format
from latpred.loading.folders import is_folder, with_folders_opened
from latpred.loading.models import Model, ModelLike, load_model
from latpred.predictors import library
from latpred.predictors.methods import check_method, predict_graph
from latpred.predictors.prediction import Prediction
from latpred.predictors.profile import Profile

Models: TypeAlias = Iterable[ModelLike] | os.PathLike[str]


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
    query = TargetQuery.parse(device, runtime, provider, threads)
    predictor = _predictor(query, method, calibrated)
    return predictor(load_model(model, input_options(shapes, values)))


@overload
def predict_many(
    models: Models, device: str, *, on_error: Literal["raise"] = ..., **options: Any
) -> list[Prediction]: ...
@overload
def predict_many(
    models: Models, device: str, *, on_error: Literal["return"], **options: Any
) -> list[Prediction | LatpredError]: ...
def predict_many(
    models: Models, device: str, *, on_error: OnError = "raise", **options: Any
) -> list[Prediction] | list[Prediction | LatpredError]:
    """All that `predict_each` yields, as a list."""
    return list(predict_each(models, device, on_error=on_error, **options))


def predict_each(
    models: Models,
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    method: str = "kernel",
    calibrated: bool = True,
    shapes: Shapes = None,
    values: Values = None,
    on_error: OnError = "raise",
    jobs: int = 1,
) -> Iterator[Any]:
    """`predict` for each model, or each in a folder, in order and as the results are asked for.

    With `on_error="return"`, a bad model's error takes its place.
    """
    query = TargetQuery.parse(device, runtime, provider, threads)
    predictor = _predictor(query, method, calibrated, travels=jobs != 1)
    given: Any = [models] if is_folder(models) else models
    options = input_options(shapes, values)
    return stream(with_folders_opened(several(given)), options, predictor, on_error, jobs)


def _predictor(
    query: TargetQuery, method: str, calibrated: bool, travels: bool = False
) -> Callable[[Model], Prediction]:
    check_method(method)
    candidates = library.matching_entries(query)
    profiles: dict[Format | None, Profile] = {}

    def profile_for(model_format: Format | None) -> Profile:
        if model_format not in profiles:
            entry = library.best_entry(candidates, model_format)
            profiles[model_format] = library.open_profile(entry, calibrated)
        return profiles[model_format]

    # A damaged profile is reported once, and a worker on another machine has none of the files.
    for model_format in (None, *FORMAT_NAMES) if travels or len(candidates) == 1 else ():
        profile_for(model_format)
    return lambda model: predict_graph(model, profile_for(model.format), method)
