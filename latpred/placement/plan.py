"""A plan: where each unit of a model runs, and what that is predicted to cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from math import inf
from typing import Any

from latpred.placement.encoding_hint import EncodingHint
from latpred.placement.exits import Exit
from latpred.placement.gain import Gain
from latpred.placement.restrictions import Constraints
from latpred.placement.simplicity import Forgone
from latpred.placement.solvers.single_cut import Cut
from latpred.placement.stages import Stage
from latpred.placement.upload_order import Piece
from latpred.predictors.statistic import Statistic

# A reader of format 1 would run an encoded plan raw, and take a language model's step for a frame.
FORMAT, NEWEST_FORMAT = 1, 2


@dataclass(frozen=True)
class Plan:
    """Where each part of a model runs, and what that is predicted to cost.

    Args:
        model: The model's name. This and the next two are None for a problem file.
        model_sha256: The hash of the model's file, or of a built model's structure.
        shapes: The shape of each input.
        objective: `latency`, `throughput` or `energy`.
        hosts: The source of each host's times. The host with the input comes first.
        units: The layers of each unit, in running order. No cut divides a unit.
        placement: The host of each unit.
        latency_ms: The time from an input to its result.
        period_ms: The time for which one frame occupies the busiest host or link.
        optimal: Whether it is proven that no placement within the constraints is better.
        lower_bound: A value that no placement beats, in the objective's unit.
        cut: With two hosts, the best single cut.
        candidates: With two hosts, every single cut, from all on the server to all on the device.
        warnings: The warnings of the predictions and of the goal.
        energy_mj: The energy of one frame, or None without power figures.
        format: The version of the plan's JSON form.
        solver: The solver that found the placement.
        cuts: The number of changes of host.
        stages: The runs of units between the cuts.
        loads_ms: Each host's and link's time for one frame, the busiest first.
        gain: The gain over the best single host, or None if no host can run the model alone.
        frame_rate: The frames a second that were asked for.
        exit: The early exit that was chosen.
        exits: The accuracy and best latency of each early exit.
        upload: The pieces in which to send the weights, in order.
        values: The values of the inputs that control the graph.
        runtimes: The runtime of each host with a profile.
        constraints: The pins, bans and limits that re-planning keeps to.
        statistic: Whether the predicted times are the `best`, the `mean` or the `p90`. None if no
            host has a profile.
        other_statistics: What stands in for it on each host whose profile does not know it.
        signature: The TFLite signature that was asked for.
        forgone: The best plan found, if this one is simpler and within the doubt of it.
        modules: The module of each unit, where the model's file tells.
        encodings: The encoding of each tensor that is not sent raw.
        encoding_hint: What a raw plan would gain from an encoding, where that is much.
        time_to_first_token_ms: The time for a language model's prompt. Its other times, its
            transfers and its energy are those of one token. This and the rest are None otherwise.
        kv_cache_bytes: The size of its whole cache, at the context.
        prompt_tokens: The length of the prompt.
        context_tokens: The length of the context, with the token that is being added.
        precision: The precision that was asked for.
    """

    model: str | None
    model_sha256: str | None
    shapes: Mapping[str, tuple[int, ...]] | None
    objective: str
    hosts: Mapping[str, str]
    units: Mapping[str, tuple[str, ...]]
    placement: Mapping[str, str]
    latency_ms: float
    period_ms: float
    optimal: bool
    lower_bound: float
    cut: Cut | None
    candidates: tuple[Cut, ...]
    warnings: tuple[str, ...]
    energy_mj: float | None = None
    format: int = FORMAT
    solver: str = ""
    cuts: int = 0
    stages: tuple[Stage, ...] = ()
    loads_ms: Mapping[str, float] | None = None
    gain: Gain | None = None
    frame_rate: float | None = None
    exit: str | None = None
    exits: tuple[Exit, ...] = ()
    upload: tuple[Piece, ...] = ()
    values: Mapping[str, float] | None = None
    runtimes: Mapping[str, str] | None = None
    constraints: Constraints = field(default_factory=Constraints)
    statistic: Statistic | None = None
    other_statistics: Mapping[str, Statistic] = field(default_factory=dict)
    signature: str | None = None
    encodings: Mapping[str, str] = field(default_factory=dict)
    encoding_hint: EncodingHint | None = None
    forgone: Forgone | None = None
    modules: Mapping[str, str] = field(default_factory=dict)
    time_to_first_token_ms: float | None = None
    kv_cache_bytes: int | None = None
    prompt_tokens: int | None = None
    context_tokens: int | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        """Each plan has the oldest format that can hold it."""
        needed = NEWEST_FORMAT if self.encodings or self.context_tokens else FORMAT
        object.__setattr__(self, "format", needed)

    @property
    def throughput_per_s(self) -> float:
        """Frames a second, once the pipeline is full. For a language model, `tokens_per_s`."""
        return 1000 / self.period_ms if self.period_ms else inf

    @property
    def tokens_per_s(self) -> float | None:
        """Of one conversation with a language model, at the context."""
        return self.throughput_per_s if self.context_tokens else None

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
        """The busiest host or link."""
        return next(iter(self.loads_ms or ()), None)

    @property
    def own_cut(self) -> Cut | None:
        """The candidate that is this placement, if one is."""
        first = self.stages[0]
        on_device = len(first.units) if first.host == next(iter(self.hosts)) else 0
        same = (cut for cut in self.candidates if cut.units_on_device == on_device)
        return next(same, None) if self.cuts <= bool(on_device) else None

    def to_dict(self) -> dict[str, Any]:
        """What `latpred partition --json` prints, and `split` and `run` read."""
        names = "throughput_per_s", "tokens_per_s", "gap", "bottleneck"
        derived = {name: getattr(self, name) for name in names}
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
