"""Which models to time, for a profile from their times."""

from collections.abc import Sequence

import numpy as np

from latpred.profiles.from_times import StartingPoint


def typical_start(starts: Sequence[StartingPoint]) -> StartingPoint:
    """Before any time is known: the fitted CPU that lies nearest to the others."""
    fitted = [x for x in starts if x.profile.record.fit] or list(starts)
    alike = [
        x for x in fitted if x.profile.predictors_sha256 == fitted[0].profile.predictors_sha256
    ]
    logs = np.array([x.prior.logs - x.prior.logs.mean() for x in alike])
    return alike[int(((logs - logs.mean(axis=0)) ** 2).sum(axis=1).argmin())]
