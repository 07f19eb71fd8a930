"""What a raw plan would gain from an encoding, which only the user may allow."""

from dataclasses import dataclass


@dataclass(frozen=True)
class EncodingHint:
    """The flags to add, and the latency, period or energy that the plan would then have."""

    flags: str
    value: float
    factor: float  # the plan's own value over that
    is_estimate: bool  # whether the sizes are typical ones, and not those of samples
