"""`--device all`: predicts a model for each device and provider, the fastest first."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from latpred.errors import LatpredError, ProfileError, UsageError
from latpred.loading.models import Model
from latpred.profiles import library
from latpred.profiles.decoders import preferred_format
from latpred.profiles.prediction import Prediction
from latpred.profiles.target import Target, TargetQuery, registered_devices

ALL_DEVICES = "all"
Predictor = Callable[[Model], Prediction]


@dataclass(frozen=True, repr=False, kw_only=True)
class RankedPrediction(Prediction):
    """A prediction that names its target."""

    device: str
    runtime: str
    provider: str
    threads: int | None

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, on {self.device} ({self.provider})>"


def ranked_ms(prediction: Prediction) -> float:
    """A language model goes by the time of a token."""
    return (prediction.token_step or prediction).latency_ms


def means_all_devices(query: TargetQuery) -> bool:
    """A device that the user has given this name keeps it."""
    return query.device == ALL_DEVICES and not (
        ALL_DEVICES in registered_devices() or library.entries(ALL_DEVICES)
    )


def ranker_for(
    query: TargetQuery, predictor_of: Callable[[TargetQuery], Predictor]
) -> Callable[[Model], list[Prediction]]:
    """A profile that cannot answer is left out, with a warning, as long as another one can."""
    rows: dict[TargetQuery, list[library.Entry]] = {}
    for entry in library.entries():
        row = replace(query, device=entry.target.device)
        if row.selects(entry.target):
            rows.setdefault(replace(row, provider=entry.target.provider), []).append(entry)
    if not rows:
        raise UsageError(
            "Leave out --runtime, --provider or --threads: no device has such a profile. "
            "`latpred devices` lists them."
        )
    predictors: dict[TargetQuery, Predictor] = {}
    damaged: dict[TargetQuery, LatpredError] = {}
    for row in rows:
        try:
            predictors[row] = predictor_of(row)
        except ProfileError as error:
            damaged[row] = error

    def rank(model: Model) -> list[Prediction]:
        found, failed = list[tuple[Prediction, Target]](), dict(damaged)
        for row, predictor in predictors.items():
            try:
                entry = library.best_entry(rows[row], preferred_format(model))
                found.append((predictor(model), entry.target))
            except LatpredError as error:
                failed[row] = error
        if not found:
            raise [*failed.values()][-1]
        left_out = [f"{x.device} ({x.provider}) is left out. {why}" for x, why in failed.items()]
        return [
            RankedPrediction(**vars(replace(x, warnings=(*left_out, *x.warnings))), **vars(target))
            for x, target in sorted(found, key=lambda pair: ranked_ms(pair[0]))
        ]

    return rank
