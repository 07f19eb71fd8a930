"""What timing a model gives."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from statistics import median
from typing import Literal

from latpred.device.runner import Visit
from latpred.loading.models import Model
from latpred.predictors.load import Load, mean_load
from latpred.predictors.statistic import (
    BUSY_SLOWDOWN,
    Interval,
    Statistic,
    known_statistics,
)
from latpred.profiler.timing.cooling import health_warnings
from latpred.profiler.timing.loops import loop_intervals, loop_statistics
from latpred.profiles.token_figures import TokenFigures

_UNSTEADY = 0.05
_NOTABLE_GAP = 0.15


@dataclass(frozen=True)
class Measurement(TokenFigures):
    """A model's measured times. `latency_ms` is its `statistic`; `median_ms` is a typical run."""

    model: str
    target: str
    latency_ms: float
    median_ms: float
    rounds: int
    reference_ms: float | None
    warnings: tuple[str, ...] = ()
    load: dict[str, float] | None = None  # as it was read
    _: KW_ONLY
    statistic: Statistic = "best"
    best_ms: float | None = None
    mean_ms: float | None = None
    p90_ms: float | None = None  # None on a phone, which does not give single runs
    # 90% intervals for the time spent measuring. The device may move further afterwards.
    intervals_ms: dict[Statistic, Interval] = field(default_factory=dict, hash=False)
    peak_memory_bytes: int | None = None  # of a fresh process; None on a phone, and off Linux

    @property
    def statistics_ms(self) -> dict[Statistic, float]:
        """Those that were measured."""
        return known_statistics(self.best_ms, self.mean_ms, self.p90_ms)

    @property
    def interval_ms(self) -> Interval | None:
        """That of `latency_ms`."""
        return self.intervals_ms.get(self.statistic)

    def __float__(self) -> float:
        return self.latency_ms

    def to_dict(self) -> dict[str, object]:
        intervals = {name: list(bounds) for name, bounds in self.intervals_ms.items()}
        return {
            **super().to_dict(),
            "warnings": list(self.warnings),
            "intervals_ms": intervals,
            "interval_ms": intervals.get(self.statistic),
        }


def calm_reference_ms(readings: Sequence[float]) -> float | None:
    """The agent's fixed loop at the calmer moments, which shows how fast the device was running."""
    return sorted(readings)[len(readings) // 5] if readings else None


def summarise(
    model: Model,
    target: str,
    rounds: Sequence[Sequence[Visit]],
    statistic: Statistic,
    asked: Load | Literal["live"] | None,
) -> Measurement:
    visits = [visit for one_round in rounds for visit in one_round]
    found = loop_statistics(visits)
    loads = [visit.load for visit in visits if visit.load]
    load = mean_load(loads) if loads else None
    warnings = [*model.graph.assumptions, *health_warnings(visit.health for visit in visits)]
    warnings += _load_warnings(asked, load) if load else _busy_warnings(rounds, found)
    if statistic not in found:
        warnings.append("This is the mean, because a phone does not give single runs' times.")
        statistic = "mean"
    return Measurement(
        model=model.name,
        target=f"{target}, under load" if load else target,
        latency_ms=found[statistic],
        median_ms=median(ms for x in visits if x.mean_ms is not None for ms in x.whole_ms),
        rounds=len(rounds),
        reference_ms=calm_reference_ms([ms for x in visits if not load for ms in x.reference_ms]),
        warnings=tuple(warnings),
        load=load.to_dict() if load else None,
        statistic=statistic,
        best_ms=found["best"],
        mean_ms=found["mean"],
        p90_ms=found.get("p90"),
        intervals_ms=loop_intervals(rounds),
    )


def _busy_warnings(rounds: Sequence[Sequence[Visit]], found: dict[Statistic, float]) -> list[str]:
    best = sorted(min(min(visit.whole_ms) for visit in visits) for visits in rounds)
    if (gap := best[:3][-1] / best[0] - 1) > _UNSTEADY:
        return [
            f"The three best rounds differ by {gap:.0%}, so the device was busy and the best time "
            "may be too long. Close other programs, or measure for longer with --duration."
        ]
    if found["mean"] >= BUSY_SLOWDOWN * found["best"]:
        return ["The device was busy, so a plain loop takes longer than the best. Go by the mean."]
    return []


def _load_warnings(asked: Load | Literal["live"] | None, found: Load) -> list[str]:
    if not isinstance(asked, Load):
        return []
    warnings = []
    if others := [name for name in asked.to_dict() if name != "cpu"]:
        warnings.append(f"Only cpu is created to order, so {', '.join(others)} stayed as is.")
    if abs((1 + found.cpu) / (1 + asked.cpu) - 1) > _NOTABLE_GAP:
        warnings.append(
            f"The load came to cpu={found.cpu:.2f}, not {asked.cpu:g}. "
            "Other programs add to it, so close them."
        )
    return warnings
