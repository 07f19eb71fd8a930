"""What the rest of latpred asks of a device, and what it gets back."""

from dataclasses import dataclass
from typing import Protocol

from latpred.loading.models import Model


@dataclass(frozen=True)
class Platform:
    """Measurements can be pooled only while this stays the same."""

    runtime_version: str
    cpu: str


@dataclass(frozen=True)
class ExecutedKernel:
    """A kernel as the runtime ran it. A layout conversion has no layers, and names its tensor."""

    layers: tuple[str, ...]
    reads_blocked: bool = False
    writes_blocked: bool = False
    converts: str | None = None
    samples_ms: tuple[float, ...] = ()


@dataclass(frozen=True)
class Visit:
    """The raw result of running one model a few times in a row."""

    whole_ms: tuple[float, ...] = ()
    kernels: tuple[ExecutedKernel, ...] = ()
    reference_ms: tuple[
        float, ...
    ] = ()  # a fixed loop, just before and just after, and perhaps later


@dataclass(frozen=True)
class Effort:
    """A visit makes at least `runs` runs and lasts at least `seconds`."""

    runs: int
    seconds: float
    patience_s: float  # how long it may wait for a calm moment


class Runner(Protocol):
    """Each method raises MeasurementError if the runtime fails or takes over `timeout_s`."""

    platform: Platform

    def inspect(self, model: Model, timeout_s: float) -> Visit:
        """The executed kernels, without times."""

    def trace(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        """The time of each executed kernel, and of the whole model."""

    def time(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        """The time of the whole model."""
