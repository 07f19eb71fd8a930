"""`profile --from-times`: checks the user's times, fits a profile to them, and stores it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from latpred.errors import UsageError, some_of
from latpred.files import make_state_folder
from latpred.formats.table import Format
from latpred.loading.models import Model
from latpred.predictors.statistic import Statistic
from latpred.profiles import library
from latpred.profiles.calibration_fit import fingerprint_of
from latpred.profiles.from_times import Source, StartingPoint, Subject, fit_to_times, starts_from
from latpred.profiles.platform import Platform
from latpred.profiles.profile import ProfileSummary, summary_of
from latpred.profiles.profile_files import check_replaceable, save_profile
from latpred.profiles.target import Target, TargetQuery, runtimes_reading

LEAST_TIMES = 3
_WILD_FACTOR = 5.0  # from what the other rows make of a model
_ENOUGH_TIMES = 10
_NOT_KNOWN = Platform("unknown", "a device that latpred did not time")


def starts_for(
    query: TargetQuery, like: str | None, model_format: Format | None
) -> list[StartingPoint]:
    """All shipped profiles that could have run such a model, or those of the device `like`."""
    shipped = [library.open_profile(x, calibrated=False) for x in library.shipped_entries()]
    if like is not None:
        entries = library.matching_entries(TargetQuery.parse(like, query.runtime))
        return starts_from([library.open_profile(x, calibrated=False) for x in entries], shipped)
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
    starts = starts_for(query, like, next(filter(None, (x.format for x, _ in known)), None))
    target = Target(query.device, provider=query.provider or "cpu", threads=query.threads)
    basis = f"It is fitted to your times of {len(known)} models."
    source = Source(basis, statistic, _NOT_KNOWN, is_reachable=False)
    fitted = fit_to_times(subjects, known_ms, starts, target, source)
    ratios = known_ms / fitted.left_out_ms["kernel"]
    if wild := [
        f"{model.name} ({ms:g} ms, where the other rows suggest {ms / ratio:.3g})"
        for (model, ms), ratio in zip(known, ratios.tolist(), strict=True)
        if not 1 / _WILD_FACTOR < ratio < _WILD_FACTOR
    ]:
        raise UsageError(
            f"Correct or remove these rows of {file}, and check that all times are in "
            f"milliseconds: {'; '.join(wild[:10])}. Nothing was stored."
        )
    few = f"It rests on only {len(known)} times. `latpred suggest` tells which models to add."
    record = replace(fitted.profile.record, warnings=(few,) * (len(known) < _ENOUGH_TIMES))
    _check_free(target := record.target)
    make_state_folder(target.folder)
    save_profile(replace(fitted.profile, record=record), target.folder)
    return summary_of(library.open_profile(library.Entry(target, target.folder)), target.folder)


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
        is_replaced = entry.target == target and not entry.is_shipped
        if is_replaced and library.open_profile(entry, calibrated=False).record.measured:
            raise UsageError(
                f"{target} has a measured profile, which would be lost. Choose another name with "
                "--device, or correct that profile with `latpred calibrate --csv`."
            )
