"""`profile --from-times`: checks the user's times, fits a profile to them, and stores it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from latpred.errors import UsageError, some_of
from latpred.files import make_state_folder
from latpred.formats.table import Format
from latpred.graph.structure import Array
from latpred.loading.models import Model
from latpred.predictors.rates_fit import evidence
from latpred.predictors.statistic import Statistic
from latpred.profiles import library
from latpred.profiles.calibration_fit import fingerprint_of
from latpred.profiles.from_times import (
    LEAST_FAMILIES,
    Source,
    StartingPoint,
    Subject,
    fit_rates,
    fit_to_times,
    starts_from,
)
from latpred.profiles.platform import Platform
from latpred.profiles.predicting import predict_graph
from latpred.profiles.profile import Profile, ProfileSummary, summary_of
from latpred.profiles.profile_files import check_replaceable, save_profile
from latpred.profiles.target import Target, TargetQuery, runtimes_reading

LEAST_TIMES = 3
_WILD_FACTOR = 5.0  # from what the other rows make of a model
_ENOUGH_TIMES, _MOST_NAMED = 10, 10
_LEAST_SHARE = 0.02  # below it, the times say nothing of a group of kernels on this device
_ODD_SPEED, _LEAST_REAL_MS = 100, 0.1  # a large GPU may be that much faster, but not that quick
_NOT_KNOWN = Platform("unknown", "a device that latpred did not time")


def starts_for(
    query: TargetQuery, like: str | None, model_format: Format | None
) -> list[StartingPoint]:
    """All shipped profiles that could have run such a model, or those of the device `like`."""
    shipped = [library.open_profile(x, calibrated=False) for x in library.shipped_entries()]
    if like is not None:
        entries = library.matching_entries(TargetQuery.parse(like, query.runtime))
        suited = [library.open_profile(x, calibrated=False) for x in entries]
    else:
        readers = runtimes_reading(model_format)
        # An ONNX file may have been converted for any runtime, but other files say where they ran.
        runtimes = [query.runtime] if query.runtime else readers * (model_format != "onnx")
        suited = [x for x in shipped if not runtimes or x.record.target.runtime in runtimes]
    on_cpu = query.provider == "cpu"
    alike = [x for x in suited if query.provider and (x.record.target.provider == "cpu") == on_cpu]
    return starts_from(alike or suited, shipped)


def profile_from_times(
    query: TargetQuery,
    known: Sequence[tuple[Model, float]],
    file: Path,
    like: str | None,
    statistic: Statistic,
) -> ProfileSummary:
    _check_rows(known, file)
    subjects, known_ms = [Subject(x) for x, _ in known], np.array([ms for _, ms in known])
    target = Target(query.device, provider=query.provider or "cpu", threads=query.threads)
    starts = starts_for(query, like, next(filter(None, (x.format for x, _ in known)), None))
    starts = _keeping_runtime(starts, target)
    basis = f"It is fitted to your times of {len(known)} models."
    source = Source(basis, statistic, _NOT_KNOWN, is_reachable=False)
    fitted = fit_to_times(subjects, known_ms, starts, target, source, _LEAST_SHARE)
    if wild := _wild_rows(subjects, known_ms, fitted.left_out_ms["kernel"], starts):
        raise UsageError(
            f"Correct or remove these rows of {file}, and check that all times are in "
            f"milliseconds: {'; '.join(wild)}. Nothing was stored."
        )
    doubts = {
        f"It rests on only {len(known)} times.": len(known) < _ENOUGH_TIMES,
        "Its models are of too few families to leave one out, so its error is on single models, "
        "and will be larger on other families.": len({x.family for x in subjects}) < LEAST_FAMILIES,
    }
    found = " ".join(text for text, applies in doubts.items() if applies)
    record = replace(
        fitted.profile.record,
        basis=basis + _doubt_of_unit(fitted.like, subjects, known_ms, file),
        warnings=(f"{found} `latpred suggest` tells which models to add.",) * bool(found),
    )
    _check_free(target := record.target)
    make_state_folder(target.folder)
    save_profile(replace(fitted.profile, record=record), target.folder)
    return summary_of(library.open_profile(library.Entry(target, target.folder)), target.folder)


def _keeping_runtime(starts: list[StartingPoint], target: Target) -> list[StartingPoint]:
    """A second run must replace the first, and not lie unused beside it."""
    earlier = [
        x.target for x in library.entries(target.device) if x.is_estimate and not x.is_shipped
    ]
    same = [
        x for x in starts if replace(target, runtime=x.profile.record.target.runtime) in earlier
    ]
    return same or starts


def _wild_rows(
    subjects: Sequence[Subject],
    known_ms: Array,
    left_out_ms: Array,
    starts: Sequence[StartingPoint],
) -> list[str]:
    """A wild row spoils what is made of the others too, so the least likely one is tried first."""

    def is_wild(row: int, expected_ms: float) -> bool:
        return not 1 / _WILD_FACTOR < known_ms[row] / expected_ms < _WILD_FACTOR

    def without(row: int) -> tuple[list[Subject], Array]:
        return [subjects[i] for i in kept if i != row], known_ms[[i for i in kept if i != row]]

    def likelihood_without(row: int) -> float:
        others, ms = without(row)
        return max(evidence(x.sums(others), ms, x.prior) for x in starts)

    kept, wild = list(range(len(subjects))), list[str]()
    suspects = [row for row in kept if is_wild(row, left_out_ms[row])]
    while suspects and len(kept) >= LEAST_TIMES and len(wild) < _MOST_NAMED:
        suspects.remove(row := max(suspects, key=likelihood_without))
        start, logs = fit_rates(*without(row), starts)
        if not is_wild(row, expected_ms := float(start.sums([subjects[row]])[0] @ np.exp(logs))):
            break
        kept.remove(row)
        wild.append(
            f"{subjects[row].model.name} ({known_ms[row]:g} ms, where the other rows suggest "
            f"{expected_ms:.3g})"
        )
    return wild


def _doubt_of_unit(like: Profile, subjects: Sequence[Subject], known_ms: Array, file: Path) -> str:
    """The fit takes any speed in its stride, so it cannot tell seconds from milliseconds."""
    own_ms = [predict_graph(x.model, like, "kernel").latency_ms for x in subjects[:LEAST_TIMES]]
    ratio = float(np.median(known_ms[:LEAST_TIMES] / own_ms))
    if 1 / _ODD_SPEED < ratio < _ODD_SPEED:
        return ""
    how = f"{1 / ratio:.0f} times shorter" if ratio < 1 else f"{ratio:.0f} times longer"
    cause = f"are about {how} than those of {like.record.target}"
    if ratio < 1 and np.median(known_ms) < _LEAST_REAL_MS:
        raise UsageError(
            f"Give the times in {file} in milliseconds. They look like seconds: they {cause}. "
            "Nothing was stored."
        )
    return f" Check that those are in milliseconds: they {cause}."


def _check_rows(known: Sequence[tuple[Model, float]], file: Path) -> None:
    rows = defaultdict(list)
    for model, ms in known:
        rows[fingerprint_of(model)].append(f"{model.name} ({ms:g} ms)")
    if twice := [" and ".join(names) for names in rows.values() if len(names) > 1]:
        raise UsageError(
            f"Keep one row for each model in {file}. These are the same model: "
            f"{'; '.join(twice[:10])}. Nothing was stored."
        )
    if len(known) < LEAST_TIMES:
        raise UsageError(
            f"Give the times of at least {LEAST_TIMES} models, and better ten: {file} has only "
            f"{some_of([model.name for model, _ in known])}. `latpred suggest` writes models to "
            "time. Nothing was stored."
        )


def _check_free(target: Target) -> None:
    """Ten minutes of measuring must not give way to an estimate."""
    check_replaceable(target.folder)
    for entry in library.entries(target.device):
        if entry.target == target and not entry.is_shipped and not entry.is_estimate:
            raise UsageError(
                f"{target} has a measured profile, which would be lost. Choose another name with "
                "--device, or correct that profile with `latpred calibrate --csv`."
            )
