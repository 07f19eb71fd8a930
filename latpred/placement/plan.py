"""A plan: where each unit of a model runs, and what that is predicted to cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from math import inf
from typing import Any

from latpred.placement.exits import Exit
from latpred.placement.gain import Gain
from latpred.placement.restrictions import Constraints
from latpred.placement.solvers.single_cut import Cut
from latpred.placement.stages import Stage
from latpred.placement.upload_order import Piece

FORMAT = 1


@dataclass(frozen=True)
class Plan:
    model: str | None  # these three are None for a problem
    model_sha256: str | None
    shapes: Mapping[str, tuple[int, ...]] | None
    objective: str
    hosts: Mapping[str, str]  # what each host's times rest on; the source comes first
    units: Mapping[str, tuple[str, ...]]  # the layers of each, in running order
    placement: Mapping[str, str]
    latency_ms: float
    period_ms: float
    optimal: bool  # True if no placement within the constraints is better
    lower_bound: float
    cut: Cut | None  # with two hosts, the best single cut
    candidates: tuple[Cut, ...]  # from all on the server to all on the device
    warnings: tuple[str, ...]
    energy_mj: float | None = None  # needs power figures
    format: int = FORMAT
    solver: str = ""
    cuts: int = 0
    stages: tuple[Stage, ...] = ()
    loads_ms: Mapping[str, float] | None = None  # by host and link, the busiest first
    gain: Gain | None = None  # None if no host can run it alone
    frame_rate: float | None = None
    exit: str | None = None
    exits: tuple[Exit, ...] = ()
    upload: tuple[Piece, ...] = ()
    values: Mapping[str, float] | None = None  # of the inputs that steer the graph
    runtimes: Mapping[str, str] | None = None  # of the hosts with a profile
    constraints: Constraints = field(default_factory=Constraints)

    @property
    def throughput_per_s(self) -> float:
        return 1000 / self.period_ms if self.period_ms else inf

    @property
    def value(self) -> float:
        """Its latency, period or energy, as the objective says."""
        values = {"latency": self.latency_ms, "throughput": self.period_ms}
        return values.get(self.objective, self.energy_mj or 0.0)

    @property
    def gap(self) -> float:
        """The share of its value by which another placement could be better."""
        return 1 - self.lower_bound / self.value if self.value else 0.0

    @property
    def bottleneck(self) -> str | None:
        return next(iter(self.loads_ms or ()), None)

    def to_dict(self) -> dict[str, Any]:
        derived = {name: getattr(self, name) for name in ("throughput_per_s", "gap", "bottleneck")}
        return dict(as_data({**vars(self), **derived}))


def as_data(value: Any) -> Any:
    """For JSON, which has no infinity."""
    if isinstance(value, Cut):
        return {**vars(value), "latency_ms": value.latency_ms}
    if is_dataclass(value):
        return as_data(vars(value))
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return list(map(as_data, value))
    return None if value == inf else value
