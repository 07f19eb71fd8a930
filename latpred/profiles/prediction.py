"""What a prediction says."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class KernelTime:
    """Conversions that the runtime inserts, and the call itself, have no layers."""

    type: str
    layers: tuple[str, ...]
    latency_ms: float
    estimated: bool = False  # True if it rests on MACs and bytes, not on kernels of its type
    excess: float = 1.0  # how many times larger it is than any profiled kernel of its type


@dataclass(frozen=True)
class Prediction:
    """Each of the model's layers is in exactly one of `kernels`, or in `eliminated`."""

    model: str
    profile: str
    measured: bool  # False if the profile is an estimate
    method: str
    latency_ms: float
    interval_ms: tuple[float, float]
    kernels: tuple[KernelTime, ...]
    eliminated: tuple[str, ...]
    warnings: tuple[str, ...]
    load: dict[str, float] | None = None  # under which the times are means

    def __float__(self) -> float:
        return self.latency_ms

    def __repr__(self) -> str:
        low, high = self.interval_ms
        time = f"{self.latency_ms:.4g} ms ({low:.4g} to {high:.4g})"
        return f"<Prediction {self.model!r}: {time}{'' if self.measured else ', an estimate'}>"

    def to_dict(self) -> dict[str, Any]:
        kernels = [
            {
                "type": k.type,
                "layers": list(k.layers),
                "latency_ms": k.latency_ms,
                "estimated": k.estimated,
                "excess": k.excess,
            }
            for k in self.kernels
        ]
        lists = {key: list(value) for key, value in vars(self).items() if isinstance(value, tuple)}
        return {**vars(self), **lists, "kernels": kernels}
