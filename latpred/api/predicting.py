"""Predicting, which needs a profile and no device."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, TypeAlias, overload

from latpred.api.batches import OnError, several, step_options, stream
from latpred.errors import LatpredError, UsageError
from latpred.formats.options import Shapes, Values
from latpred.formats.recognition import FORMAT_NAMES, Format
from latpred.loading.folders import is_folder, with_folders_opened
from latpred.loading.models import Model, ModelLike, load_model
from latpred.predictors.load import Load, LoadLike, parse_load
from latpred.profiles import library
from latpred.profiles.methods import check_method, predict_graph
from latpred.profiles.prediction import Prediction
from latpred.profiles.profile import Profile
from latpred.profiles.target import TargetQuery
from latpred.profiles.training_step import predict_step

Models: TypeAlias = Iterable[ModelLike] | os.PathLike[str]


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
) -> Prediction:
    """How long one inference of `model` takes on `device`, or with `training` one step."""
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    predictor = _predictor(query, method, calibrated, load)
    return predictor(load_model(model, step_options(query, batch, shapes, values)))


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
    training: bool = False,
    batch: int | None = None,
    method: str = "kernel",
    calibrated: bool = True,
    load: LoadLike = None,
    shapes: Shapes = None,
    values: Values = None,
    on_error: OnError = "raise",
    jobs: int = 1,
) -> Iterator[Any]:
    """`predict` for each model, or each in a folder, in order and as the results are asked for.

    With `on_error="return"`, a bad model's error takes its place.
    """
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    predictor = _predictor(query, method, calibrated, load, travels=jobs != 1)
    given: Any = [models] if is_folder(models) else models
    options = step_options(query, batch, shapes, values)
    return stream(with_folders_opened(several(given)), options, predictor, on_error, jobs)


def _predictor(
    query: TargetQuery, method: str, calibrated: bool, load: LoadLike, travels: bool = False
) -> Callable[[Model], Prediction]:
    check_method(method)
    load = parse_load(load)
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
    if query.trains:
        if load is not None:
            raise UsageError("A training step cannot be predicted under load. Leave out --load.")
        return lambda model: predict_step(model, profile_for(None), method)
    if load is None:
        return lambda model: predict_graph(model, profile_for(model.format), method)
    loads = _loads(load, {key: profile_for(key) for key in (None, *FORMAT_NAMES)})
    return lambda model: predict_graph(
        model, profile_for(model.format), method, loads[model.format]
    )


def _loads(given: LoadLike, profiles: dict[Format | None, Profile]) -> dict[Format | None, Load]:
    """A live load is read before the first model, once for each thread count."""
    from latpred.device.load_reading import resolve_load

    usable = [x.record.target for x in profiles.values() if x.current_load_model]
    if not usable:
        profiles[None].required_load_model()
    by_threads = {target.threads: target for target in usable}
    read = {threads: resolve_load(given, target) for threads, target in by_threads.items()}
    # A profile that was never under load refuses any, with its own remedy.
    return {key: read.get(x.record.target.threads) or Load() for key, x in profiles.items()}
