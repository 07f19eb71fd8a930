"""Chooses the profile for each model, and predicts with it."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from latpred.errors import UsageError
from latpred.formats.table import RUNNABLE_FORMATS, Format
from latpred.loading.models import Model
from latpred.predictors.load import Load, LoadLike, parse_load
from latpred.predictors.statistic import parse_statistic
from latpred.profiles import library
from latpred.profiles.decoders import predict_model, preferred_format
from latpred.profiles.methods import check_method
from latpred.profiles.prediction import Prediction
from latpred.profiles.profile import Profile
from latpred.profiles.target import Target, TargetQuery
from latpred.profiles.training_step import predict_step
from latpred.profiles.what_if import parse_asked_precision, predict_what_if


def predictor_for(
    query: TargetQuery,
    method: str,
    statistic: str | None,
    calibrated: bool,
    load: LoadLike,
    read_load: Callable[[Target], Load],
    travels: bool = False,
    precision: str | None = None,
    by_context: bool = False,
) -> Callable[[Model], Prediction]:
    """`read_load` is for a load that is `live`. One that `travels` is sent to other processes."""
    check_method(method)
    load, what_if = parse_load(load), parse_asked_precision(precision)
    wanted = parse_statistic(statistic, under_load=load is not None)
    candidates = library.nearest_entries(query)
    profiles: dict[Format | None, Profile] = {}
    opened: dict[library.Entry, Profile] = {}

    def profile_for(model_format: Format | None) -> Profile:
        if model_format not in profiles:
            entry = library.best_entry(candidates, model_format)
            if entry not in opened:
                opened[entry] = library.open_profile(entry, calibrated)
            profiles[model_format] = opened[entry]
        return profiles[model_format]

    # A damaged profile is reported once, and a worker on another machine has none of the files.
    for model_format in (None, *RUNNABLE_FORMATS) if travels or len(candidates) == 1 else ():
        profile_for(model_format)
    if query.trains:
        if load is not None:
            raise UsageError("A training step cannot be predicted under load. Leave out --load.")
        if what_if not in (None, "float32"):
            raise UsageError("Leave out --precision: a training step is in float32.")
        return lambda model: predict_step(model, profile_for(None), method, wanted)
    formats = (None, *RUNNABLE_FORMATS)
    loads = {} if load is None else _loads(load, read_load, {x: profile_for(x) for x in formats})

    def predict(model: Model) -> Prediction:
        profile, under = profile_for(preferred_format(model)), loads.get(preferred_format(model))
        as_it_is = partial(
            predict_model,
            profile=profile,
            method=method,
            load=under,
            statistic=wanted,
            by_context=by_context,
        )
        if what_if is None:
            return as_it_is(model)
        return predict_what_if(model, what_if, profile.record.target.format, as_it_is)

    return predict


def _loads(
    given: Load | Literal["live"],
    read_load: Callable[[Target], Load],
    profiles: dict[Format | None, Profile],
) -> dict[Format | None, Load]:
    """A live load is read before the first model, once for each thread count."""

    usable = [
        x.record.target
        for x in profiles.values()
        if x.current_load_model or not x.needs_load_model(given)
    ]
    if not usable:
        profiles[None].check_load(given)
    if isinstance(given, Load):
        return dict.fromkeys(profiles, given)
    by_threads = {target.threads: target for target in usable}
    read = {threads: read_load(target) for threads, target in by_threads.items()}
    # A profile that was never under load refuses any work, with its own remedy.
    return {key: read.get(x.record.target.threads) or Load(cpu=1) for key, x in profiles.items()}
