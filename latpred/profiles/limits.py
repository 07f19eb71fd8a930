"""Limits on latency, memory and slowdown, and whether a prediction keeps them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from latpred.predictors.statistic import STATISTIC_NAMES
from latpred.quantities import parse_duration, parse_percent, parse_size

if TYPE_CHECKING:
    from latpred.profiles.prediction import Prediction

LimitStatus = Literal["met", "missed", "unknown"]
_ROUNDING = 1e-9  # the same kernels in another order have another sum
_UNCOUNTED = "some work cannot be counted. Time it with `latpred measure`, or leave out the limit"


@dataclass(frozen=True)
class LimitCheck:
    """Whether one limit is kept. It is `unknown` where the profile cannot say."""

    limit: str  # the figure with its unit, such as `latency_ms`
    allowed: float
    predicted: float | None
    status: LimitStatus
    message: str

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))


def all_met(checks: Iterable[LimitCheck]) -> bool:
    return all(check.status == "met" for check in checks)


@dataclass(frozen=True)
class GateLimits:
    latency_ms: float | None = None
    memory_bytes: int | None = None
    slowdown_percent: float | None = None

    @staticmethod
    def parse(
        latency: str | float | None = None,
        memory: str | float | None = None,
        slowdown: str | float | None = None,
    ) -> "GateLimits":
        """A bare latency is in ms, a bare size in bytes, and a bare slowdown a fraction."""
        flag = "--max-latency"
        return GateLimits(
            None if latency is None else 1000 * parse_duration(latency, flag, bare_unit_s=1e-3),
            None if memory is None else parse_size(memory, "--max-memory"),
            None if slowdown is None else parse_percent(slowdown, "--max-slowdown"),
        )

    def check(self, prediction: "Prediction") -> tuple[LimitCheck, ...]:
        """Those on latency and memory."""
        checks = []
        if self.latency_ms is not None:
            checks.append(_latency_check(prediction, self.latency_ms))
        if self.memory_bytes is not None:
            checks.append(_memory_check(prediction, self.memory_bytes))
        return tuple(checks)

    def check_slowdown(self, old: "Prediction", new: "Prediction") -> tuple[LimitCheck, ...]:
        """A language model must keep it both for its prompt and for a token."""
        if (allowed := self.slowdown_percent) is None:
            return ()
        if old.token_step is None or new.token_step is None:
            return (_slowdown_check(old, new, allowed, "slowdown_percent", "latency"),)
        tokens = old.token_step, new.token_step
        return (
            _slowdown_check(old, new, allowed, "slowdown_percent", "time to the first token"),
            _slowdown_check(*tokens, allowed, "token_slowdown_percent", "time for each token"),
        )


def _latency_check(prediction: "Prediction", allowed_ms: float) -> LimitCheck:
    what = "time to the first token" if prediction.token_step else "latency"
    ms, is_bound = prediction.latency_ms, prediction.is_lower_bound
    figure = f"{'at least ' * is_bound}{_rounded(ms, allowed_ms)} ms"
    text = f"{_subject(prediction, what)} is {figure} ({STATISTIC_NAMES[prediction.statistic]})"
    flag = f"--max-latency {allowed_ms:.10g}ms"
    if is_bound and ms <= allowed_ms:
        return _unknown("latency_ms", allowed_ms, flag, _UNCOUNTED)
    high_ms = prediction.interval_ms[1]
    reach = f" Its 90% interval reaches {_rounded(high_ms, allowed_ms)} ms."
    return _judged("latency_ms", allowed_ms, ms, text, flag, reach * (ms <= allowed_ms < high_ms))


def _memory_check(prediction: "Prediction", allowed: int) -> LimitCheck:
    flag = f"--max-memory {allowed / 1e6:.10g}MB"
    if (peak := prediction.peak_memory_bytes) is None:
        why = (
            "the profile has not measured memory. Use a device that `latpred profile` has "
            "measured, or leave out the limit"
        )
        return _unknown("peak_memory_bytes", allowed, flag, why)
    if prediction.is_lower_bound and peak <= allowed:
        return _unknown("peak_memory_bytes", allowed, flag, _UNCOUNTED)
    text = f"{_subject(prediction, 'peak memory')} is {_rounded(peak / 1e6, allowed / 1e6)} MB"
    return _judged("peak_memory_bytes", allowed, peak, text, flag)


def _slowdown_check(
    old: "Prediction", new: "Prediction", allowed: float, limit: str, what: str
) -> LimitCheck:
    percent, flag = 100 * (new.latency_ms / old.latency_ms - 1), f"--max-slowdown {allowed:g}%"
    # Uncounted work in the old model could undo a miss, and in the new one a pass.
    if (old if _is_past(percent, allowed) else new).is_lower_bound:
        return _unknown(limit, allowed, flag, _UNCOUNTED)
    change = f"{'rises' if percent > 0 else 'falls'} by {_rounded(abs(percent), allowed)}%"
    text = f"{_subject(new, what)} {change if abs(percent) > _ROUNDING else 'stays the same'}"
    return _judged(limit, allowed, percent, text, flag)


def _subject(prediction: "Prediction", what: str) -> str:
    return f"The {'predicted' if prediction.measured else 'estimated'} {what}"


def _is_past(value: float, allowed: float) -> bool:
    return value > allowed + _ROUNDING


def _rounded(value: float, limit: float) -> str:
    """Three digits, or as many as tell it from the limit."""
    forms = (float(f"{value:.{digits}g}") for digits in range(3, 10))
    shown = next((x for x in forms if (x - limit) * (value - limit) > 0), value)
    return f"{shown:.10g}"


def _judged(
    limit: str, allowed: float, value: float, text: str, flag: str, remark: str = ""
) -> LimitCheck:
    if _is_past(value, allowed):
        return LimitCheck(limit, allowed, value, "missed", f"{text}, past {flag}.")
    return LimitCheck(limit, allowed, value, "met", f"{text}, within {flag}.{remark}")


def _unknown(limit: str, allowed: float, flag: str, why: str) -> LimitCheck:
    return LimitCheck(limit, allowed, None, "unknown", f"{flag} cannot be judged: {why}.")
