"""What a prediction says."""

import time
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime
from operator import attrgetter
from typing import Any

from latpred.graph.structure import Shape
from latpred.predictors.memory import MemorySplit
from latpred.predictors.statistic import Interval, Statistic, known_statistics
from latpred.profiles.advice.item import Advice
from latpred.profiles.limits import LimitCheck, all_met
from latpred.profiles.token_figures import TokenFigures

SAFE_EXCESS = 2.0
_BY_CONTEXT = ("context_tokens", "tokens_per_s", "kv_cache_bytes", "peak_memory_bytes")


@dataclass(frozen=True, slots=True)
class KernelTime:
    """Conversions that the runtime inserts, and the call itself, have no layers."""

    type: str
    layers: tuple[str, ...]
    latency_ms: float
    estimated: bool = False  # True if it rests on MACs and bytes, not on kernels of its type
    excess: float = 1.0  # how many times larger it is than any profiled kernel of its type
    macs: int = 0  # multiply-adds, or operations of that size
    output_shapes: tuple[Shape, ...] = ()
    is_rough: bool = False  # its type has few samples, or ones that fit badly
    is_measured: bool = False  # on the device, itself or as kernels of its type
    depends_on_data: bool = False
    oddness: float = 1.0  # how many times off its shape or its algorithm may make it
    by_roofline: bool = False  # it rests on the device's arithmetic and bandwidth alone
    module: str | None = None  # of the user's network, where its file names one
    moved_bytes: int = 0  # the activations and weights that it reads and writes; 0 if not known
    live_bytes: int = 0  # all activations in memory while it runs; 0 if not known

    @property
    def is_doubtful(self) -> bool:
        """Whether it is worth timing by itself."""
        if self.by_roofline:
            return False
        return self.estimated or self.is_rough or self.oddness > 1 or self.excess > SAFE_EXCESS

    def lasting(self, latency_ms: float) -> "KernelTime":
        """The same kernel with another time. It is much faster than `dataclasses.replace`."""
        return KernelTime(self.type, self.layers, latency_ms, *_AFTER_LATENCY(self))


_AFTER_LATENCY = attrgetter(*KernelTime.__slots__[3:])


@dataclass(frozen=True)
class MemoryFit:
    """A language model's memory, beside the device's."""

    interval_bytes: tuple[int, int]  # of the peak
    is_estimate: bool  # the profile is not of the runtime and system that it is worked out for
    device_bytes: int | None

    @property
    def fits(self) -> bool | None:
        """None if that is not known, or too close to tell."""
        if self.device_bytes is None:
            return None
        low, high = self.interval_bytes
        return high <= self.device_bytes or (False if low > self.device_bytes else None)


@dataclass(frozen=True)
class Prediction(TokenFigures):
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
    load: dict[str, float] | None = None
    _: KW_ONLY
    statistic: Statistic = "best"  # which of the next three `latency_ms` and `kernels` are
    best_ms: float | None = None
    mean_ms: float | None = None  # None where the profile cannot say
    p90_ms: float | None = None
    intervals_ms: dict[Statistic, Interval] = field(default_factory=dict, hash=False)
    refreshed_at: str | None = None  # when the device's slowdown was measured, in ISO 8601
    memory: MemorySplit | None = None  # None where the profile cannot say
    is_lower_bound: bool = False  # some work cannot be counted, so no interval holds the truth
    # Each output's `shape` and `dtype`, by its name.
    outputs: dict[str, dict[str, Any]] = field(default_factory=dict, hash=False)
    memory_fit: MemoryFit | None = None  # of a language model
    by_context: tuple["Prediction", ...] = ()  # its figures at several contexts, if asked for
    advice: tuple[Advice, ...] | None = None  # if asked for
    limits: tuple[LimitCheck, ...] = ()  # one for each of `max_latency` and `max_memory`, if given

    @property
    def within_limits(self) -> bool:
        """False if a limit is missed, or cannot be judged."""
        return all_met(self.limits)

    @property
    def peak_memory_bytes(self) -> int | None:
        """That of a plain Python process that loads the model's file and runs it."""
        return self.memory.peak_bytes if self.memory else None

    @property
    def refresh_age_s(self) -> float | None:
        """How long ago the device's speed and slowdown were measured."""
        if self.refreshed_at is None:
            return None
        return max(time.time() - datetime.fromisoformat(self.refreshed_at).timestamp(), 0)

    @property
    def statistics_ms(self) -> dict[Statistic, float]:
        """Those that the profile knows."""
        return known_statistics(self.best_ms, self.mean_ms, self.p90_ms)

    def __float__(self) -> float:
        return self.latency_ms

    def __repr__(self) -> str:
        low, high = self.interval_ms
        time = f"{self.latency_ms:.4g} ms ({low:.4g} to {high:.4g})"
        time = f"at least {self.latency_ms:.4g} ms" if self.is_lower_bound else time
        if self.tokens_per_s is not None:
            time = f"first token after {time}, then {self.tokens_per_s:.3g} tokens/s"
        return f"<Prediction {self.model!r}: {time}{'' if self.measured else ', an estimate'}>"

    def to_dict(self) -> dict[str, Any]:
        kernels = [
            {
                "type": k.type,
                "layers": list(k.layers),
                "latency_ms": k.latency_ms,
                "estimated": k.estimated,
                "excess": k.excess,
                "macs": k.macs,
                "output_shapes": list(map(list, k.output_shapes)),
                "module": k.module,
            }
            for k in self.kernels
        ]
        lists = {key: list(value) for key, value in vars(self).items() if isinstance(value, tuple)}
        intervals = {name: list(bounds) for name, bounds in self.intervals_ms.items()}
        fit = self.memory_fit
        return {
            **super().to_dict(),
            **lists,
            "kernels": kernels,
            "advice": None if self.advice is None else [x.to_dict() for x in self.advice],
            "limits": [check.to_dict() for check in self.limits],
            "within_limits": self.within_limits,
            "intervals_ms": intervals,
            "memory": dict(vars(self.memory)) if self.memory else None,
            "peak_memory_bytes": self.peak_memory_bytes,
            "memory_fit": fit and {**vars(fit), "fits": fit.fits},
            "by_context": [{key: x.to_dict()[key] for key in _BY_CONTEXT} for x in self.by_context],
        }


def _read_kernels(prediction: Prediction) -> tuple[KernelTime, ...]:
    kernels = vars(prediction)["kernels"] = tuple(vars(prediction)["kernels"])
    return kernels


def _set_kernels(prediction: Prediction, kernels: Iterable[KernelTime]) -> None:
    vars(prediction)["kernels"] = kernels


# The field may be given any iterable, which is gone through when the field is first read.
Prediction.kernels = property(_read_kernels, _set_kernels)  # type: ignore[assignment]


def without_kernels(prediction: Prediction) -> Prediction:
    """Its figures alone, which take little memory."""
    token = prediction.token_step and without_kernels(prediction.token_step)
    return replace(prediction, kernels=(), eliminated=(), token_step=token)
