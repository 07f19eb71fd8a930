"""Which models to time, for a profile from their times."""

from collections.abc import Sequence

import numpy as np

from latpred.loading.models import Model
from latpred.predictors.rates_fit import most_informative
from latpred.profiles.from_times import StartingPoint, Subject


def worth_timing(
    candidates: Sequence[Model], usual: Sequence[Model], starts: Sequence[StartingPoint], count: int
) -> list[Model]:
    """The candidates whose times would tell most of the `usual` models, the best first."""
    start = typical_start(starts)
    sums = start.sums(list(map(Subject, candidates)))
    usual_sums = sums if usual is candidates else start.sums(list(map(Subject, usual)))
    return [candidates[i] for i in most_informative(sums, usual_sums, start.prior, count)]


def typical_start(starts: Sequence[StartingPoint]) -> StartingPoint:
    """Before any time is known: the fitted CPU that lies nearest to the others."""
    fitted = [x for x in starts if x.profile.record.fit] or list(starts)
    alike = [
        x for x in fitted if x.profile.predictors_sha256 == fitted[0].profile.predictors_sha256
    ]
    logs = np.array([x.prior.logs - x.prior.logs.mean() for x in alike])
    return alike[int(((logs - logs.mean(axis=0)) ** 2).sum(axis=1).argmin())]
