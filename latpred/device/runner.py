"""What the rest of latpred asks of a device, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from latpred.device.load import Background, Load
from latpred.device.target import Target
from latpred.graph.structure import Graph
from latpred.loading.models import Model


@dataclass(frozen=True)
class Platform:
    """Measurements can be pooled only while this stays the same."""

    runtime_version: str
    cpu: str


@dataclass(frozen=True)
class Setup:
    """What else is known about the device and its runtime."""

    package: str
    providers: tuple[str, ...]
    cores: int
    memory_bytes: int  # that are free
    disk_bytes: int
    governor: str | None = None
    precision: str | None = None


@dataclass(frozen=True)
class Health:
    temperature_c: float | None = None
    limit_c: float | None = None  # from which the device slows down
    throttled: bool = False
    undervoltage: bool = False


@dataclass(frozen=True)
class ExecutedKernel:
    """A kernel as the runtime ran it. A layout conversion has no layers, and names its tensor."""

    layers: tuple[str, ...]
    reads_blocked: bool = False
    writes_blocked: bool = False
    converts: str | None = None
    samples_ms: tuple[float, ...] = ()
    phase: str = ""  # of a training step


@dataclass(frozen=True)
class Visit:
    """The raw result of running one model a few times in a row."""

    whole_ms: tuple[float, ...] = ()
    kernels: tuple[ExecutedKernel, ...] = ()
    # A fixed loop, just before and just after, and perhaps later. A phone has none.
    reference_ms: tuple[float, ...] = ()
    health: Health = Health()
    power_mw: float | None = None  # the mean during the runs
    # Under load, `whole_ms` may be a selection of the runs, and this mean is that of all.
    load: Load | None = None
    mean_ms: float | None = None


@dataclass(frozen=True)
class Turns:
    """For each of several models, its least time in each turn; none if it could not be run."""

    times_ms: tuple[tuple[float, ...], ...]
    reference_ms: tuple[float, ...] = ()
    health: Health = Health()


@dataclass(frozen=True)
class Effort:
    """A visit makes at least `runs` runs and lasts at least `seconds`."""

    runs: int
    seconds: float
    patience_s: float  # how long it may wait for a calm moment


class Runner(Protocol):
    """Each method raises MeasurementError if the runtime fails or takes over `timeout_s`."""

    target: Target
    platform: Platform
    setup: Setup

    def close(self) -> None: ...

    def health(self) -> Health: ...

    def time(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        """The time of the whole model."""

    def time_each(
        self, graphs: Sequence[Graph], turns: int, effort: Effort, timeout_s: float
    ) -> Turns:
        """Many small graphs, one after another, so that they share their noise."""


class LoadedRunner(Runner, Protocol):
    """A runner with an agent, which can create a load and read one."""

    def read_load(self, seconds: float) -> Load: ...

    def time_loaded(
        self, model: Model, background: Background | None, effort: Effort, timeout_s: float
    ) -> Visit:
        """The mean time of the whole model, beside `background` and the device's own load."""


class TracingRunner(Runner, Protocol):
    """A runner for a target that is no black box."""

    def inspect(self, model: Model, timeout_s: float) -> Visit:
        """The executed kernels, without times."""

    def trace(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        """The time of each executed kernel, and of the whole model."""
