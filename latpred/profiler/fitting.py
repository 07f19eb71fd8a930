"""Fits a profile to the stored measurements. It needs no device."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from statistics import fmean

import numpy as np

from latpred.device.runner import Visit
from latpred.errors import ProfileError
from latpred.fusion.kernel import Kernel
from latpred.fusion.rules import Rules
from latpred.fusion.search import Grouping, find_kernels
from latpred.graph.structure import Array, Layer
from latpred.predictors.accuracy import accuracy_of
from latpred.predictors.correction import Correction, fit_scales
from latpred.predictors.features import Description, describe_kernels
from latpred.predictors.kernel_model import fit_kernel_model
from latpred.predictors.layer_model import LayerModel, fit_layer_model
from latpred.predictors.lookup_table import fit_lookup_table
from latpred.profiler.own_models import OWN_PREFIX
from latpred.profiler.pieces import with_cache_misses, without_transfers
from latpred.profiler.samples import fit_overheads, kernel_times
from latpred.profiler.slowdown.fitting import ValidatedNetwork, fit_mean_scale, fit_slowdown
from latpred.profiler.slowdown.recording import Loop, MinimumBias, statistics_of, stored_loops
from latpred.profiler.timing.cooling import health_warnings
from latpred.profiler.timing.drift import Drift, follow_drift
from latpred.profiler.timing.measurement import calm_reference_ms
from latpred.profiler.timing.protocol import latency_ms
from latpred.profiler.timing.store import Role, Store
from latpred.profiles.methods import PREDICTORS, fit_lines
from latpred.profiles.platform import Platform, Setup
from latpred.profiles.profile import Conditions, Profile, ProfileRecord
from latpred.profiles.target import Target
from latpred.version import __version__

_OWN_COPIES = 6  # of a kernel of the user's, so that it can fill a forest's leaf by itself
_ADDED_ROLES = Role.SUPPLEMENT, Role.DECODER
_NOTABLE_SPREAD = 1.05
_ENOUGH_SAMPLES = 40  # of a type in the random networks, whose contexts are more realistic


@dataclass(frozen=True)
class _Network:
    grouping: Grouping
    visits: Sequence[Visit]
    times_s: Sequence[float]
    is_own: bool

    @cached_property
    def best_ms(self) -> float:
        return latency_ms(self.visits)

    def loop_best_ms(self, bias: MinimumBias) -> float | None:
        """Its loops' least time, less what missing the calm moments is expected to have added."""
        loops = [i for i, visit in enumerate(self.visits) if visit.mean_ms is not None]
        if not loops:
            return None
        visits = [self.visits[i] for i in loops]
        return latency_ms(visits) / bias.factor([self.times_s[i] for i in loops], visits)

    def history(self) -> list[tuple[float, float]]:
        return [(when, min(v.whole_ms)) for when, v in zip(self.times_s, self.visits, strict=True)]

    def kernel_times(self, drift: Drift) -> dict[Kernel, float]:
        """As they would have been at the speed that is expected from now on."""
        scales = [drift.expected / drift.at(when) for when in self.times_s]
        return kernel_times(self.grouping, self.visits, scales)


def _networks(store: Store, role: Role, rules: Rules) -> list[_Network]:
    networks = []
    for name in (count.name for count in store.tallies(role) if count.visits):
        times_s, visits = zip(*store.timed_visits(role, name), strict=True)
        grouping = find_kernels(store.graph(role, name), rules)
        networks.append(_Network(grouping, visits, times_s, name.startswith(OWN_PREFIX)))
    return networks


def fit_profile(
    target: Target, platform: Platform, setup: Setup, store: Store, rules: Rules, since: int = 0
) -> Profile:
    """The device's present slowdown comes from the visits after the one numbered `since`."""
    training, validation = (
        _networks(store, role, rules) for role in (Role.TRAINING, Role.VALIDATION)
    )
    if not training or not validation:
        raise ProfileError(
            "No network could be measured, so there is nothing to fit. Check that the runtime "
            "works with `latpred measure zoo:lenet`, or give a larger --budget."
        )
    loops = stored_loops(store)
    profiled_ms = {name: times["best"] for name, times in statistics_of(loops).items()}
    drift = follow_drift([network.history() for network in validation] + _histories(loops))
    traced = [network.kernel_times(drift) for network in training]
    overheads = fit_overheads([visit for network in training for visit in network.visits])
    wholes_ms = [network.best_ms for network in training]
    if target.provider != "cpu":
        traced, overheads = without_transfers(traced, wholes_ms, overheads)
    elif target.is_black_box:
        traced = with_cache_misses([n.grouping for n in training], traced, wholes_ms, overheads)
    supplements = [x for role in _ADDED_ROLES for x in _networks(store, role, rules)]
    added = [_added_times(network, drift) for network in supplements]
    if supplements and target.provider != "cpu":
        added, _ = without_transfers(added, [n.best_ms for n in supplements], overheads)
    samples = _supplemented(_samples(training, traced), _samples(supplements, added))
    kernel_model = fit_kernel_model(*samples)
    if loops:  # the present speed is then the slowdown's part
        measured_ms = _best_times(validation, MinimumBias(loops, profiled_ms))
    else:
        measured_ms = drift.expected * np.array([network.best_ms for network in validation])
    checked = [kernel_model.predict_with_spread(describe_kernels(n.grouping)) for n in validation]
    checked_ms, spreads = [ms for ms, _, _ in checked], [spread for _, _, spread in checked]
    correction, held_out_ms = _correct(checked_ms, overheads, measured_ms, np.array(spreads))
    corrected = [
        dict(zip(times, correction.apply(np.array(list(times.values()))).tolist(), strict=True))
        for times in traced
    ]
    totals_ms = np.array([sum(own.values()) + correction.call_ms for own in corrected])
    flops_line, flops_bytes_line = fit_lines([n.grouping for n in training], totals_ms)
    tallies = [
        tally
        for role in (Role.PROBE, Role.TRAINING, Role.VALIDATION, Role.REFERENCE)
        for tally in store.tallies(role)
    ]
    others = [x for role in (*_ADDED_ROLES, Role.HANDLING) for x in store.tallies(role)]
    readings = [visit.health for network in (*training, *validation) for visit in network.visits]
    record = ProfileRecord(
        latpred_version=__version__,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        target=target,
        platform=platform,
        measured=True,
        reference_ms=_expected_reference_ms(validation, drift),
        measurements=sum(x.visits for x in (*tallies, *others)),
        networks=len(training),
        held_out=len(validation),
        accuracy={},
        warnings=(),
        correction=correction,
        flops_line=flops_line,
        flops_bytes_line=flops_bytes_line,
        drift_factor=drift.spread,
        own_models=sum(network.is_own for network in training),
        rules=rules,
        conditions=Conditions(
            setup,
            max(filter(None, (health.temperature_c for health in readings)), default=None),
            sum(health.throttled for health in readings),
            _mean_power_mw(validation),
        ),
    )
    layer_model = _fit_layers(training, corrected)
    profile = Profile(record, kernel_model, layer_model, lookup_table=fit_lookup_table(*samples))
    predicted = {
        method: held_out_ms
        if method == "kernel"
        else [sum(k.latency_ms for k in predict(n.grouping, profile)) for n in validation]
        for method, predict in PREDICTORS.items()
    }
    estimated = [index for index, (_, guessed, _) in enumerate(checked) if guessed.any()]
    accuracy = {
        method: accuracy_of(ms, measured_ms.tolist(), drift.spread, estimated, spreads)
        if method == "kernel"
        else accuracy_of(ms, measured_ms.tolist(), drift.spread)
        for method, ms in predicted.items()
    }
    warnings = _warnings(drift, sum(tally.failures for tally in tallies))
    warnings += tuple(health_warnings(readings))
    if (target.threads or 1) > setup.cores:
        warnings += (f"{target.threads} threads share {setup.cores} core(s). Fewer are faster.",)
    slowdown = None
    if present := stored_loops(store, since=since) or loops:
        validated = [
            ValidatedNetwork(network.grouping, ms, network.visits)
            for network, ms in zip(validation, measured_ms.tolist(), strict=True)
        ]
        scale = fit_mean_scale(profile, loops, validated)
        slowdown = replace(fit_slowdown(profile, present, profiled_ms, loops), mean_scale=scale)
    elif not target.trains:
        warnings += (
            "No time was left for the reference networks, so only best times are known. "
            f"Run: {target.profile_command} --refresh",
        )
    record = replace(record, accuracy=accuracy, warnings=warnings, slowdown=slowdown)
    return replace(profile, record=record)


def _added_times(network: _Network, drift: Drift) -> dict[Kernel, float]:
    """A language model's run is too long for all of its kernels to meet their calmest moment."""
    times = network.kernel_times(drift)
    if network.grouping.graph.step is None:
        return times
    runs_ms = (np.sum([x.samples_ms for x in visit.kernels], axis=0) for visit in network.visits)
    # The whole runs are not corrected for drift, so they are set against kernels that are not.
    unscaled = kernel_times(network.grouping, network.visits, [1] * len(network.visits))
    factor = min(network.best_ms, *map(min, runs_ms)) / sum(unscaled.values())
    return {kernel: ms * max(factor, 1) for kernel, ms in times.items()}


def _best_times(validation: Sequence[_Network], bias: MinimumBias) -> Array:
    """Visits of format 1 had no reference networks beside them, so only their proportions count."""
    from_loops = np.array([network.loop_best_ms(bias) or np.nan for network in validation])
    older = [[x for x in network.visits if x.mean_ms is None] for network in validation]
    from_older = np.array([latency_ms(visits) if visits else np.nan for visits in older])
    if np.isfinite(ratios := from_loops / from_older).any():
        from_older *= np.nanmedian(ratios)
    shares = np.array([len(x) / len(n.visits) for x, n in zip(older, validation, strict=True)])
    pooled: Array = shares * np.nan_to_num(from_older) + (1 - shares) * np.nan_to_num(from_loops)
    return pooled


def _histories(loops: Sequence[Loop]) -> list[list[tuple[float, float]]]:
    alone = defaultdict(list)
    for loop in loops:
        if not loop.visit.neighbours:
            alone[loop.network].append((loop.time_s, min(loop.visit.whole_ms)))
    return list(alone.values())


def _mean_power_mw(validation: Sequence[_Network]) -> float | None:
    """A slow counter reads 0 in one visit and makes up for it in another. A dead one never does."""
    readings = [v.power_mw for n in validation for v in n.visits if v.power_mw is not None]
    return fmean(readings) if any(readings) else None


def _expected_reference_ms(validation: Sequence[_Network], drift: Drift) -> float | None:
    return calm_reference_ms(
        [
            reading * drift.expected / drift.at(when)
            for network in validation
            for when, visit in zip(network.times_s, network.visits, strict=True)
            for reading in visit.reference_ms
        ]
    )


def _samples(
    training: Sequence[_Network], times: Sequence[dict[Kernel, float]]
) -> tuple[list[Description], Array]:
    """A kernel that the rules find and the runtime did not run has a time of 0."""
    samples = [
        (description, own.get(kernel, 0.0))
        for n, own in zip(training, times, strict=True)
        for kernel, description in zip(
            n.grouping.kernels, describe_kernels(n.grouping), strict=True
        )
        if kernel in own or not kernel.phase
        for _ in range(_OWN_COPIES if n.is_own else 1)
    ]
    return [sample[0] for sample in samples], np.array([ms for _, ms in samples])


def _supplemented(
    samples: tuple[list[Description], Array], added: tuple[list[Description], Array]
) -> tuple[list[Description], Array]:
    """With the added samples of the types that have few."""
    counts = Counter(kernel.type for kernel in samples[0])
    kept = [i for i, kernel in enumerate(added[0]) if counts[kernel.type] < _ENOUGH_SAMPLES]
    return samples[0] + [added[0][i] for i in kept], np.append(samples[1], added[1][kept])


def _correct(
    traced: Sequence[Array], overheads: Correction, measured_ms: Array, spreads: Array
) -> tuple[Correction, list[float]]:
    """The correction, and each network's prediction by one that was fitted without it."""
    parts = np.array([overheads.parts(times).sum(axis=0) for times in traced])
    held_out_ms = []
    for index, times in enumerate(traced):
        blind = fit_scales(
            overheads, *(np.delete(x, index, 0) for x in (parts, measured_ms, spreads))
        )
        held_out_ms.append(float(blind.apply(times).sum()) + blind.call_ms)
    return fit_scales(overheads, parts, measured_ms, spreads), held_out_ms


def _fit_layers(training: Sequence[_Network], times: Sequence[dict[Kernel, float]]) -> LayerModel:
    """A conversion has no layers, so its time goes to the kernel after it."""
    groups: list[Sequence[Layer]] = []
    groups_ms = []
    for network, own in zip(training, times, strict=True):
        carried_ms = 0.0
        for kernel in filter(own.__contains__, network.grouping.kernels):
            carried_ms += own[kernel]
            if kernel.layers:
                groups.append(kernel.layers)
                groups_ms.append(carried_ms)
                carried_ms = 0.0
    return fit_layer_model(groups, np.array(groups_ms))


def _warnings(drift: Drift, failures: int) -> tuple[str, ...]:
    found = {
        f"The device's speed drifted by {drift.spread - 1:.0%} while it was profiled, so the "
        "intervals of predictions are wider.": drift.spread > _NOTABLE_SPREAD,
        f"{failures} measurement(s) failed during profiling, and were left out.": failures > 0,
    }
    return tuple(text for text, applies in found.items() if applies)
