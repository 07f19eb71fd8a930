"""The warnings about several models, as one list."""

from collections.abc import Sequence

from latpred.profiler.timing.measurement import Measurement
from latpred.profiles.prediction import Prediction


def warnings_of(results: Sequence[Prediction] | Sequence[Measurement]) -> list[str]:
    """Each names its model, unless it holds for all of them."""
    return [
        text if all(text in x.warnings for x in results) else f"{result.model}: {text}"
        for result in results
        for text in result.warnings
    ]
