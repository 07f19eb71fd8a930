"""What the rest of latpred asks of a device, and what it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from latpred.graph.structure import Graph
from latpred.loading.models import Model
from latpred.predictors.load import Load
from latpred.predictors.memory import MemoryUse
from latpred.profiles.platform import Platform, Setup
from latpred.profiles.target import Target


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
    load: Load | None = None
    # Only a plain loop has a mean. It is that of all runs, of which `whole_ms` may be a selection.
    mean_ms: float | None = None
    neighbours: int | None = None  # how many other models ran meanwhile, if any
    summarised: bool | None = None  # `whole_ms` holds only the least, the mean and the most
    memory: MemoryUse | None = None  # such a visit has no times

    @property
    def loop_mean_ms(self) -> float:
        assert self.mean_ms is not None
        return self.mean_ms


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


KINDS = ("compute", "memory")  # of the work in a background load


@dataclass(frozen=True)
class BackgroundLoad:
    """A load for the agent to create."""

    cpu: float
    kind: str = KINDS[0]
    held_bytes: int = 0


@dataclass(frozen=True)
class LoopSetting:
    """What else goes on during a plain loop. Each of these needs an agent."""

    background: BackgroundLoad | None = None
    reads_load: bool = False
    neighbours: tuple[Model, ...] = ()  # timed before, and now run on other cores


class Runner(Protocol):
    """Each method raises MeasurementError if the runtime fails or takes over `timeout_s`."""

    target: Target
    platform: Platform
    setup: Setup

    def close(self) -> None: ...

    def health(self) -> Health: ...

    def time(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        """The time of the whole model, at a calm moment if one comes."""

    def time_loop(
        self, model: Model, setting: LoopSetting, effort: Effort, timeout_s: float
    ) -> Visit:
        """The times of back-to-back runs, as they come."""

    def time_each(
        self, graphs: Sequence[Graph], turns: int, effort: Effort, timeout_s: float
    ) -> Turns:
        """Many small graphs, one after another, so that they share their noise."""


class LoadedRunner(Runner, Protocol):
    """A runner with an agent, which can create a load and read one."""

    def read_load(self, seconds: float) -> Load:
        """The device's present load."""


@runtime_checkable
class MemoryRunner(Protocol):
    """A runner with an agent, which can start a fresh process."""

    def memory(self, model: Model, timeout_s: float) -> MemoryUse | None:
        """That of a process that loads and runs the model, or None if the system does not say."""


@dataclass(frozen=True)
class DecoderSteps:
    """The two steps of a language model, which one session runs."""

    prompt: Model
    token: Model


@runtime_checkable
class DecoderRunner(Protocol):
    """A runner with an agent, which can give a loaded model other inputs."""

    def time_step(
        self,
        steps: DecoderSteps,
        phase: str,
        setting: LoopSetting,
        effort: Effort,
        timeout_s: float,
    ) -> Visit:
        """The times of back-to-back runs of one step. A prompt is too long to warm up."""

    def decoder_memory(self, steps: DecoderSteps, timeout_s: float) -> MemoryUse | None:
        """That of a process that runs the prompt and then tokens, if the system says."""


@runtime_checkable
class HandlingRunner(Protocol):
    """A runner with an agent, which could be a pipeline's worker."""

    def time_handling(self, seconds: float, timeout_s: float) -> dict[tuple[str, int], float]:
        """Milliseconds of CPU time, by what was timed and its size in bytes."""


class TracingRunner(Runner, Protocol):
    """A runner for a target that is no black box."""

    def inspect(self, model: Model, timeout_s: float) -> Visit:
        """The executed kernels, without times."""

    def trace(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        """The time of each executed kernel, and of the whole model."""
