"""Chooses the profile for each model, and predicts with it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

from latpred.errors import ProfileError, UsageError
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
    advice: bool = False,
) -> Callable[[Model], Prediction]:
    """`read_load` is for a load that is `live`. One that `travels` is sent to other processes."""
    check_method(method)
    load, what_if = parse_load(load), parse_asked_precision(precision)
    wanted = parse_statistic(statistic, under_load=load is not None)
    if advice and (query.trains or method != "kernel"):
        flag = "--training" if query.trains else "--method"
        raise UsageError(
            f"Leave out {flag} or --advice: advice is for inference, by the kernel method."
        )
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

    def predict_with(
        model: Model, profile: Profile, is_final: bool, curves: bool = False
    ) -> Prediction:
        as_it_is = partial(
            predict_model,
            profile=profile,
            method=method,
            load=loads.get(preferred_format(model)),
            statistic=wanted,
            by_context=curves,
        )
        if what_if is None or is_final:
            return as_it_is(model)
        return predict_what_if(model, what_if, profile.record.target.format, as_it_is)

    def predict(model: Model) -> Prediction:
        return predict_with(model, profile_for(preferred_format(model)), False, by_context)

    if not advice:
        return predict
    from latpred.profiles.advice.pricing import advice_for

    others = _inference_profiles(query.device, calibrated)

    def advise(model: Model) -> Prediction:
        result, profile = predict(model), profile_for(preferred_format(model))
        return replace(result, advice=advice_for(model, result, profile, others, predict_with))

    return advise


def _inference_profiles(device: str, calibrated: bool) -> list[Profile]:
    """A damaged one is reported when it is asked for, and by `latpred devices`."""
    found = []
    for entry in library.entries(device):
        with suppress(ProfileError):
            found += [] if entry.target.trains else [library.open_profile(entry, calibrated)]
    return found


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
