"""Fits a model of load to the stored measurements. It needs no device.

Only whole networks are timed: under load, a kernel's own time mostly says whether the scheduler
happened to interrupt it. So each kernel learns its network's slowdown, weighted by its share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from latpred.errors import ProfileError
from latpred.fusion.search import find_kernels
from latpred.predictors.accuracy import Accuracy, accuracy_of
from latpred.predictors.features import Description, describe_kernels
from latpred.predictors.forest import Forests
from latpred.predictors.linear import fit_non_negative
from latpred.predictors.load import READ_FIGURES, Load
from latpred.profiler.timing.protocol import latency_ms
from latpred.profiler.timing.store import Role, Store
from latpred.profiles.load_model import LoadModel, LoadRecord, Span
from latpred.profiles.platform import Platform
from latpred.profiles.profile import Profile

LEAST_NETWORKS = 3
_FOLDS = 4
_LONGEST_KERNELS = 8
_MOST_VISITS = 1500  # of the latest, so that fitting stays within a few seconds
_FOREST = {"n_estimators": 20, "max_leaf_nodes": 24, "max_features": 0.35}
_VISITS_PER_LEAF = 10  # one visit's kernels share its noise, so a leaf is sized in visits


@dataclass(frozen=True)
class _Sample:
    network: int
    kernels: Sequence[Description]
    shares: Sequence[float]
    load: Load
    slowdown: float


def fit_load_model(store: Store, profile: Profile) -> LoadModel:
    samples = _samples(store, profile)
    if len({sample.network for sample in samples}) < LEAST_NETWORKS:
        raise ProfileError(
            "Too few networks could be measured under load. Check the device's free memory, or "
            "give a larger --budget."
        )
    platform, predicted, measured = profile.record.platform, [], []
    for fold in range(_FOLDS):
        blind = _fit([x for x in samples if x.network % _FOLDS != fold], platform)
        for sample in (x for x in samples if x.network % _FOLDS == fold):
            predicted.append(float(blind.slowdowns(sample.kernels, sample.load) @ sample.shares))
            measured.append(sample.slowdown)
    model = _fit(samples, platform)
    record = replace(
        model.record,
        accuracy=accuracy_of(predicted, measured),
        mape_ignoring_load=accuracy_of([1.0] * len(measured), measured).mape,
    )
    return replace(model, record=record)


def _samples(store: Store, profile: Profile) -> list[_Sample]:
    samples: list[_Sample] = []
    networks = 0
    for tally in reversed(store.tallies(Role.LOADED)):
        visits = store.visits(Role.LOADED, tally.name)
        calm = [visit for visit in visits if visit.load is None]
        if not 0 < len(calm) < len(visits):
            continue
        grouping = find_kernels(store.graph(Role.LOADED, tally.name), profile.record.rules)
        described = describe_kernels(grouping)
        times_ms = profile.kernel_model.predict(described)[0].clip(1e-6)
        longest = np.argsort(-times_ms)[:_LONGEST_KERNELS]
        kernels = [described[index] for index in longest]
        shares = (times_ms[longest] / times_ms[longest].sum()).tolist()
        samples += [
            _Sample(networks, kernels, shares, visit.load, visit.mean_ms / latency_ms(calm))
            for visit in visits[-_MOST_VISITS // 4 :]
            if visit.load and visit.mean_ms
        ]
        networks += 1
        if len(samples) >= _MOST_VISITS:
            break
    return samples


def _fit(samples: Sequence[_Sample], platform: Platform) -> LoadModel:
    from sklearn.ensemble import RandomForestRegressor

    read = [sample.load.to_dict() for sample in samples]
    values = {name: [x[name] for x in read if name in x] for name in READ_FIGURES}
    terms = np.array([(1.0, sample.load.cpu) for sample in samples])
    idle, per_cpu = fit_non_negative(terms, np.array([x.slowdown for x in samples])).tolist()
    record = LoadRecord(
        platform=platform,
        networks=len({sample.network for sample in samples}),
        measurements=len(samples),
        spans={name: Span(min(x), median(x), max(x)) for name, x in values.items() if x},
        idle_slowdown=idle,
        slowdown_per_cpu=per_cpu,
        accuracy=Accuracy(0, 0, 0, 1),
        mape_ignoring_load=0,
    )
    residuals = np.log([x.slowdown / max(record.line(x.load), 1e-3) for x in samples])
    forest = RandomForestRegressor(
        random_state=0,
        min_weight_fraction_leaf=min(_VISITS_PER_LEAF / len(samples), 0.5),
        **_FOREST,
    )
    forest.fit(
        np.vstack([record.rows(sample.kernels, sample.load) for sample in samples]),
        np.repeat(residuals, [len(sample.kernels) for sample in samples]),
        sample_weight=np.concatenate([sample.shares for sample in samples]),
    )
    return LoadModel(record, Forests.from_fitted([forest]))
