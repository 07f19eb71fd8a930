"""What a prediction and a measurement both say of a language model."""

from dataclasses import dataclass, fields
from typing import Any, Self

from latpred.predictors.statistic import Interval


@dataclass(frozen=True, kw_only=True, repr=False)
class TokenFigures:
    """All are None for other models. The result's own `latency_ms` is the prompt's."""

    prompt_tokens: int | None = None
    context_tokens: int | None = None
    kv_cache_bytes: int | None = None  # at that context
    token_step: Self | None = None  # the run that adds one token, and so reaches that context

    @property
    def time_to_first_token_ms(self) -> float | None:
        return None if self.token_step is None else float(self)

    @property
    def tokens_per_s(self) -> float | None:
        """Of one conversation, at its context."""
        return None if self.token_step is None else 1000 / float(self.token_step)

    @property
    def tokens_per_s_interval(self) -> Interval | None:
        bounds_ms = getattr(self.token_step, "interval_ms", None)
        return bounds_ms and rates_of(bounds_ms)

    def __float__(self) -> float:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """A subclass's fields come first."""
        own = {field.name: getattr(self, field.name) for field in fields(TokenFigures)}
        rates = self.tokens_per_s_interval
        return {
            **{key: value for key, value in vars(self).items() if key not in own},
            "time_to_first_token_ms": self.time_to_first_token_ms,
            "tokens_per_s": self.tokens_per_s,
            "tokens_per_s_interval": rates and list(rates),
            **own,
            "token_step": self.token_step and self.token_step.to_dict(),
        }


def rates_of(bounds_ms: Interval) -> Interval:
    """Tokens a second, from the time of one."""
    return 1000 / bounds_ms[1], 1000 / bounds_ms[0]
