"""One piece of advice."""

from dataclasses import dataclass
from typing import Any, Literal

AdviceKind = Literal["precision", "activation", "channels", "layout", "export", "target"]


@dataclass(frozen=True)
class Advice:
    """A change and its predicted gain. For a language model, the times are those of one token."""

    kind: AdviceKind
    action: str
    layers: tuple[str, ...]  # the slowest first, and none for a change to the whole model
    modules: tuple[str, ...]  # of those layers, if any has one; the others go by their own names
    profile: str
    latency_ms: float  # after the change
    gain_ms: float
    gain_percent: float  # of the time before it
    affects_accuracy: bool
    doubts: tuple[str, ...]  # why the gain may not be real

    def to_dict(self) -> dict[str, Any]:
        return {key: list(x) if isinstance(x, tuple) else x for key, x in vars(self).items()}
