"""A profile: everything needed to predict for one target, with no device at hand."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, with_config

from latpred.errors import ProfileError
from latpred.fusion.rules import Rules
from latpred.predictors.accuracy import Accuracy
from latpred.predictors.correction import Correction
from latpred.predictors.handling import Handling, estimated_handling
from latpred.predictors.kernel_model import KernelModel
from latpred.predictors.layer_model import LayerModel
from latpred.predictors.load import Load
from latpred.predictors.lookup_table import LookupTable
from latpred.predictors.memory import MemoryModel
from latpred.predictors.slowdown import Slowdown
from latpred.predictors.statistic import BUSY_SLOWDOWN, STATISTIC_NAMES
from latpred.predictors.timed_kernels import TimedKernel
from latpred.profiles.calibration import Calibration
from latpred.profiles.load_model import LoadModel
from latpred.profiles.platform import Platform, Setup
from latpred.profiles.rating import WholeModelFit
from latpred.profiles.target import Target

METHODS = ("kernel", "layer", "lookup", "flops-bytes", "flops")
FIRST_METHODS = ("kernel", "layer", "flops")  # which every profile has
ESTIMATE_NOTICE = "This profile is an estimate, not a measurement."
_FEW_NETWORKS = 10
_UNSTEADY_SWING = 1.2
# Against a network's vector code: a step of a plain loop, and one that calls a function like pow.
_SCALAR_SLOWDOWN, _LIBRARY_CALL_SLOWDOWN = 50, 1000


@dataclass(frozen=True)
class FlopsLine:
    constant_ms: NonNegativeFloat
    ms_per_multiply_add: NonNegativeFloat
    ms_per_byte: NonNegativeFloat = 0.0


@dataclass(frozen=True)
class Conditions:
    """Those under which the device was profiled."""

    setup: Setup
    hottest_c: float | None
    throttled_visits: int
    power_mw: PositiveFloat | None = None  # the mean while computing, where there is a counter


@with_config(ConfigDict(allow_inf_nan=False))
@dataclass(frozen=True)
class ProfileRecord:
    """The part of a profile that is kept as JSON."""

    latpred_version: str
    created: str
    target: Target
    platform: Platform
    measured: bool  # False for an estimate
    reference_ms: PositiveFloat | None  # the agent's fixed loop, at calm moments while profiling
    measurements: int
    networks: int  # that the predictors learned from
    held_out: int
    accuracy: dict[str, Accuracy]  # by method
    warnings: tuple[str, ...]
    correction: Correction
    flops_line: FlopsLine
    rules: Rules
    conditions: Conditions | None = None
    basis: str | None = None  # what an estimate rests on
    flops_bytes_line: FlopsLine | None = None
    drift_factor: Annotated[float, Field(ge=1)] = 1.0  # the part of each interval that is drift
    own_models: int = 0  # how many of the user's it learned from
    slowdown: Slowdown | None = None  # without it, only the best time is known
    memory: MemoryModel | None = None
    timed_kernels: dict[str, TimedKernel] = field(default_factory=dict)
    fit: WholeModelFit | None = None  # with it, the predictors are another device's
    handling: Handling | None = None  # as far as the device had the libraries to time it

    def check_platform(self, present: Platform) -> None:
        """Raise `ProfileError` if new measurements on the device would not fit the old ones."""
        if self.platform != present:
            raise ProfileError(
                f"The profile of {self.target} is for {self.platform}, and the device now has "
                f"{present}. Run: {self.target.profile_command}"
            )

    def slowdown_warnings(self) -> list[str]:
        """One line, if the device's mean differs much from its best time, or moves much."""
        if (slowdown := self.slowdown) is None:
            return []
        causes = {
            f"was busy when last measured: a plain loop took {slowdown.ratio - 1:.0%} longer than "
            "the best time": slowdown.ratio >= BUSY_SLOWDOWN,
            f"is unsteady: its mean has moved by {slowdown.swing - 1:.0%}, so go by the mean's "
            "interval": slowdown.swing >= _UNSTEADY_SWING,
        }
        found = ". It ".join(cause for cause, applies in causes.items() if applies)
        remedy = f"Measure it again with: {self.target.profile_command} --refresh"
        return [f"'{self.target.device}' {found}. {remedy}"] if found else []

    def shortcomings(self) -> list[str]:
        """What every prediction from an estimate or an unfinished profile must say."""
        if not self.measured:
            fit, sentences = self.fit, [ESTIMATE_NOTICE, *filter(None, [self.basis])]
            if fit is not None:
                name = STATISTIC_NAMES[fit.statistic]
                sentences.append(f"It gives the {name}, whichever statistic is asked for.")
            if fit is None or fit.is_reachable:
                sentences.append(f"Measure your own device with: {self.target.profile_command}")
            return [" ".join(sentences)]
        remedy = f"Add to it with: {self.target.profile_command}"
        causes = {
            "time ran out before every fusion probe had run": not self.rules.complete,
            f"it rests on only {self.networks} network(s)": self.networks < _FEW_NETWORKS,
        }
        found = " and ".join(cause for cause, applies in causes.items() if applies)
        return [f"The profile is rough: {found}. {remedy}"] if found else []


@dataclass(frozen=True)
class Profile:
    record: ProfileRecord
    kernel_model: KernelModel
    layer_model: LayerModel
    predictors_sha256: str = ""  # once they are stored
    calibration: Calibration | None = None
    lookup_table: LookupTable | None = None
    load_model: LoadModel | None = None
    is_shipped: bool = False
    stands_for: Target | None = None  # what was asked for, where this is only the nearest
    # A key for caches. A changed copy gets its own, and one sent to another process keeps it.
    identity: str = field(default_factory=token_hex, init=False, repr=False, compare=False)

    @property
    def is_own(self) -> bool:
        """Whether it was measured on a device of the user's, so that they can add to it."""
        return self.record.measured and not self.is_shipped

    @property
    def total_memory_bytes(self) -> int | None:
        """That of the user's device. A shipped or a fitted profile knows only another machine's."""
        conditions = self.record.conditions
        return conditions.setup.total_memory_bytes if conditions and self.is_own else None

    @cached_property
    def checksum(self) -> str:
        """Of all that its kernels' times rest on."""
        if self.record.fit is None:
            return self.predictors_sha256
        rates = self.record.fit.rates.table.astype("<f8").tobytes()
        return hashlib.sha256(self.predictors_sha256.encode() + rates).hexdigest()

    @property
    def measured_ms_per_mac(self) -> float:
        """On the device that its predictors were measured on."""
        if self.record.fit is not None:
            return self.record.fit.rates.ms_per_mac
        return max(self.record.flops_line.ms_per_multiply_add, 1e-12)

    @cached_property
    def slowest_ms_per_mac(self) -> float:
        """It has a floor, so that it does not rest on whether one rare kernel was profiled."""
        seen = self.lookup_table.ms_per_mac() if self.lookup_table else []
        return max([*seen, _LIBRARY_CALL_SLOWDOWN * self.record.flops_line.ms_per_multiply_add])

    @property
    def scalar_ms_per_mac(self) -> float:
        """The rate of a plain loop, without vector instructions."""
        return _SCALAR_SLOWDOWN * self.measured_ms_per_mac

    @property
    def handling(self) -> Handling:
        """What was not measured is estimated."""
        record = self.record
        one_core = record.flops_line.ms_per_multiply_add * (record.target.threads or 1)
        measured = record.handling.costs if record.handling else {}
        return Handling(estimated_handling(one_core).costs | measured)

    @cached_property
    def methods(self) -> tuple[str, ...]:
        lacks = {"lookup": not self.lookup_table, "flops-bytes": not self.record.flops_bytes_line}
        return tuple(
            name for name in self.record.accuracy if name in METHODS and not lacks.get(name)
        )

    @property
    def current_calibration(self) -> Calibration | None:
        holds = self.calibration and self.calibration.predictors_sha256 == self.checksum
        return self.calibration if holds else None

    @property
    def current_load_model(self) -> LoadModel | None:
        holds = self.load_model and self.load_model.record.platform == self.record.platform
        return self.load_model if holds else None

    def needs_load_model(self, load: Load | Literal["live"]) -> bool:
        """An idle device, and busy neighbouring cores, are known from the slowdown alone."""
        if isinstance(load, str) or self.record.slowdown is None:
            return True
        return replace(load, neighbours=None) != Load()

    def check_load(self, load: Load | Literal["live"] | None) -> None:
        """Raise `ProfileError`, with the command that mends it, if this load is beyond it."""
        if isinstance(load, Load) and load.neighbours:
            self.required_neighbour_cost()
        if load is not None and self.needs_load_model(load):
            self.required_load_model()

    def required_neighbour_cost(self) -> float:
        slowdown, target = self.record.slowdown, self.record.target
        if slowdown is None or slowdown.neighbours is None:
            raise ProfileError(
                f"The profile of {target} has not been measured beside busy cores. That needs a "
                "CPU with twice as many cores as threads, and no phone. Leave out `neighbours`, "
                f"or {self._measuring_remedy('--refresh' * self.is_own)}"
            )
        return slowdown.neighbours

    def required_load_model(self) -> LoadModel:
        if self.current_load_model is None:
            target = self.record.target
            since = " since its runtime or CPU changed" if self.load_model else ""
            raise ProfileError(
                f"The profile of {target} has not been measured under load{since}. "
                f"Leave out --load, or {self._measuring_remedy('--under-load')}"
            )
        return self.current_load_model

    def _measuring_remedy(self, flag: str) -> str:
        """A user cannot reach the device of a shipped profile."""
        target = self.record.target
        if self.is_own:
            return f"run: {target.profile_command} {flag}"
        command = replace(target, device="NAME").profile_command
        return f"measure a device of your own with: {command} {flag}".rstrip()

    @cached_property
    def label(self) -> str:
        notes = {"an estimate": not self.record.measured, "calibrated": self.current_calibration}
        notes[f"the nearest to {self.stands_for}"] = self.stands_for is not None
        return ", ".join([str(self.record.target), *(note for note, on in notes.items() if on)])

    @cached_property
    def notices(self) -> tuple[str, ...]:
        """What each of its predictions says. How busy another's device was is no news to a user."""
        return *self.caveats(), *(self.record.slowdown_warnings() if self.is_own else ())

    def caveats(self) -> list[str]:
        outdated = self.calibration is not None and self.current_calibration is None
        text = (
            "The profile has changed since it was calibrated, so that correction is not used. "
            "Run `latpred calibrate` again, or with --reset."
        )
        caveats = [*self.record.shortcomings(), *([text] if outdated else [])]
        if (asked := self.stands_for) is not None:
            is_reachable = self.record.fit is None or self.record.fit.is_reachable
            command = asked.profile_command + " --from-times FILE.csv" * (not is_reachable)
            caveats.insert(
                0,
                f"There is no profile of {asked}, so this is the nearest, for "
                f"{self.record.target}. The true time may lie outside the interval. Measure the "
                f"real thing with: {command}",
            )
        return caveats


@dataclass(frozen=True)
class ProfileSummary:
    """`accuracy` gives each method's errors, in percent, on `held_out` generated networks."""

    name: str
    runtime: str
    provider: str
    threads: int | None
    measured: bool
    basis: str | None
    shipped: bool
    calibrated: bool
    runtime_version: str
    cpu: str
    created: str
    path: Path
    measurements: int
    held_out: int
    accuracy: dict[str, dict[str, float]]
    conditions: dict[str, Any]
    warnings: tuple[str, ...]
    under_load: dict[str, Any] | None = None
    slowdown: dict[str, Any] | None = None
    timed_kernels: int = 0  # of the user's models, timed one by one
    # For a profile from whole models' times: which statistic they are, and what it started from.
    statistic: str | None = None
    like: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "path": str(self.path), "warnings": list(self.warnings)}


def summary_of(profile: Profile, path: Path) -> ProfileSummary:
    record, target = profile.record, profile.record.target
    conditions = asdict(record.conditions) if record.conditions else {}
    return ProfileSummary(
        name=target.device,
        runtime=target.runtime,
        provider=target.provider,
        threads=target.threads,
        measured=record.measured,
        basis=record.basis,
        shipped=path != target.folder,
        calibrated=profile.current_calibration is not None,
        runtime_version=record.platform.runtime_version,
        cpu=record.platform.cpu,
        created=record.created,
        path=path,
        measurements=record.measurements,
        held_out=record.held_out,
        accuracy={method: asdict(accuracy) for method, accuracy in record.accuracy.items()},
        conditions=conditions.pop("setup", {}) | conditions,
        warnings=(*profile.notices, *record.warnings),
        under_load=load_model.summary() if (load_model := profile.current_load_model) else None,
        slowdown=record.slowdown.summary() if record.slowdown else None,
        timed_kernels=len(record.timed_kernels),
        statistic=record.fit.statistic if record.fit else None,
        like=record.fit.like if record.fit else None,
    )
