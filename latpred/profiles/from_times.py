"""Makes a profile from whole models' times. It needs no device."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from latpred.graph.structure import Array
from latpred.loading.models import Model
from latpred.predictors.accuracy import accuracy_of
from latpred.predictors.features import describe_kernels
from latpred.predictors.linear import fit_non_negative
from latpred.predictors.rates import RATE_GROUPS, KernelSizes, Rates, as_rows
from latpred.predictors.rates_fit import Prior, evidence, fit_logs, largest_shares
from latpred.predictors.statistic import Statistic
from latpred.profiles.grouping import grouping_of
from latpred.profiles.methods import PREDICTORS, line_terms, times_by_kernel
from latpred.profiles.platform import Platform
from latpred.profiles.profile import FlopsLine, Profile
from latpred.profiles.rating import WholeModelFit
from latpred.profiles.target import Target
from latpred.version import __version__

_SCALED_METHODS = ("layer", "lookup")
_MOST_FOLDS, LEAST_FAMILIES = 10, 3
_SIZES = (0.03, 0.5)  # beside a measured time: on a device much like that one, and on another
_WIDTHS = (0.3, 0.7)  # of a prior near a fitted device, against that of a measured one


@dataclass(frozen=True)
class _Totals:
    sums: Array
    scaled_ms: dict[str, float]
    line: tuple[float, ...]


class Subject:
    """A model, and what each measured profile makes of it, worked out once."""

    def __init__(self, model: Model, family: str | None = None) -> None:
        """Without a `family`, that is the first word of its name."""
        self.model, self._totals = model, dict[Hashable, _Totals]()
        name = Path(model.name.removeprefix("zoo:")).name.lower()
        self.family = family or re.split(r"(?<=[a-z])[^a-z]", name)[0]

    def totals(self, profile: Profile) -> _Totals:
        record = profile.record
        if (key := (profile.predictors_sha256, bool(record.rules.layouts))) not in self._totals:
            grouping = grouping_of(self.model, profile)
            described = describe_kernels(grouping)
            times_ms = [x.latency_ms for x in times_by_kernel(grouping, described, profile)[0]]
            self._totals[key] = _Totals(
                KernelSizes.of(described, times_ms, profile.measured_ms_per_mac).sums.ravel(),
                {
                    method: sum(x.latency_ms for x in PREDICTORS[method](grouping, profile))
                    for method in _SCALED_METHODS
                    if method in profile.methods
                },
                line_terms(grouping),
            )
        return self._totals[key]


@dataclass(frozen=True)
class StartingPoint:
    """A profile that a fit may start from."""

    profile: Profile
    prior: Prior

    def sums(self, subjects: Sequence[Subject]) -> Array:
        return np.array([subject.totals(self.profile).sums for subject in subjects])


def starts_from(profiles: Sequence[Profile], peers: Sequence[Profile] = ()) -> list[StartingPoint]:
    """Fitted `peers` show in which ways devices differ."""

    def logs_of(profile: Profile) -> Array:
        assert profile.record.fit is not None
        logs: Array = np.log(profile.record.fit.rates.table.clip(1e-12)).ravel()
        return logs

    starts = []
    for profile in profiles:
        if profile.record.fit is None:
            starts += [StartingPoint(profile, Prior.of_measured(sizes=x)) for x in _SIZES]
            continue
        others = [
            logs_of(x)
            for x in peers
            if x.record.fit and x.predictors_sha256 == profile.predictors_sha256
        ]
        starts += [StartingPoint(profile, Prior.near(logs_of(profile), x, others)) for x in _WIDTHS]
    return starts


@dataclass(frozen=True)
class Source:
    """Where the times are from."""

    basis: str
    statistic: Statistic
    platform: Platform
    is_reachable: bool = True


@dataclass(frozen=True)
class FittedProfile:
    profile: Profile
    like: Profile
    left_out_ms: dict[str, Array]  # by method, each model's time from a fit without its family


def fit_rates(
    subjects: Sequence[Subject], known_ms: Array, starts: Sequence[StartingPoint]
) -> tuple[StartingPoint, Array]:
    """The start that explains the times best, and the logarithms of the rates from there."""
    start = max(starts, key=lambda x: evidence(x.sums(subjects), known_ms, x.prior))
    return start, fit_logs(start.sums(subjects), known_ms, start.prior)


def fit_to_times(
    subjects: Sequence[Subject],
    known_ms: Array,
    starts: Sequence[StartingPoint],
    target: Target,
    source: Source,
    least_share: float = 0.0,
) -> FittedProfile:
    """The profile's runtime is that of the start that it takes.

    What that start knows of a group of kernels counts if the group has `least_share` of a subject.
    """
    start, logs = fit_rates(subjects, known_ms, starts)
    like, totals = start.profile, [subject.totals(start.profile) for subject in subjects]
    lines = np.array([x.line for x in totals])
    scaled = {m: np.array([x.scaled_ms[m] for x in totals]) for m in totals[0].scaled_ms}
    left_out = {method: known_ms.copy() for method in ("kernel", *scaled, "flops-bytes", "flops")}
    for held in _folds([subject.family for subject in subjects]):
        kept, others = ([subjects[i] for i in np.flatnonzero(x).tolist()] for x in (~held, held))
        blind, blind_logs = fit_rates(kept, known_ms[~held], starts)
        left_out["kernel"][held] = blind.sums(others) @ np.exp(blind_logs)
        for method, ms in scaled.items():
            left_out[method][held] = ms[held] * np.median((known_ms / ms)[~held])
        for method, count in (("flops", 2), ("flops-bytes", 3)):
            line = fit_non_negative(lines[~held, :count], known_ms[~held])
            left_out[method][held] = (lines[held, :count] @ line).clip(1e-9)
    seen = largest_shares(start.sums(subjects), logs)
    for group, share in like.record.fit.rates.seen.items() if like.record.fit else ():
        if seen.get(group, 0) >= least_share:
            seen[group] = max(share, seen.get(group, 0))
    factors = as_rows(np.exp(logs).reshape(len(RATE_GROUPS), -1))
    record = replace(
        like.record,
        latpred_version=__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        target=replace(target, runtime=like.record.target.runtime),
        platform=source.platform,
        measured=False,
        reference_ms=None,
        measurements=0,
        networks=len(subjects),
        held_out=len(subjects),
        accuracy={m: accuracy_of(x.tolist(), known_ms.tolist()) for m, x in left_out.items()},
        warnings=(),
        flops_line=FlopsLine(*fit_non_negative(lines[:, :2], known_ms).tolist()),
        flops_bytes_line=FlopsLine(*fit_non_negative(lines, known_ms).tolist()),
        conditions=None,
        basis=source.basis,
        drift_factor=1.0,
        own_models=0,
        slowdown=None,
        memory=None,
        timed_kernels={},
        handling=None,
        fit=WholeModelFit(
            Rates(like.measured_ms_per_mac, factors, seen),
            source.statistic,
            str(like.record.target),
            {method: float(np.median(known_ms / ms)) for method, ms in scaled.items()},
            source.is_reachable,
        ),
    )
    profile = replace(like, record=record, calibration=None, load_model=None, is_shipped=False)
    return FittedProfile(profile, like, left_out)


def _folds(families: Sequence[str]) -> list[Array]:
    """Whole families, or single models if there are too few of those."""
    places = np.unique(families, return_inverse=True)[1]
    if places.max() + 1 < LEAST_FAMILIES:
        places = np.arange(len(families))
    return [places % _MOST_FOLDS == fold for fold in np.unique(places % _MOST_FOLDS)]
