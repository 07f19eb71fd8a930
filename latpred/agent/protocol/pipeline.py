"""The messages among a pipeline's coordinator and its workers.

Saved workers outlive a release, so a change that they would misread needs a new `PROTOCOL`.
An addition is one of `FEATURES`, and is used only towards those whose greeting names it.
These types say what is sent. A receiver still checks what arrives.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, Union

from ...tensor_encodings import Encoding
from .measuring import Hello, InputSpec

PROTOCOL = 1
FEATURES = ("bundles", "encodings", "emulation", "timing", "decoding")


class RefusalError(Exception):
    """A message cannot be used. Its sender is told why, and the receiver carries on."""


# A label says what the bytes of a chunked transfer are.


class PlainLabel(TypedDict):
    """A piece of a stage's file, a `WorkOrder`, filler to time a link, or `WorkerStats`."""

    what: Literal["piece", "order", "probe", "figures"]


class WeightLabel(TypedDict):
    """A piece of a weight's own file, which a stage's file names."""

    what: Literal["weight"]
    file: str
    offset: int


class _OfStep(TypedDict, total=False):
    counts: Sequence[int]  # of a language model's new and past tokens


class _OfFrame(_OfStep):
    epoch: int
    frame: int


class _OfTensor(_OfFrame):
    name: str
    shape: list[int]


class TensorLabel(_OfTensor):
    """An input from the coordinator, or a tensor from another worker."""

    what: Literal["input", "tensor"]


class OutputLabel(_OfTensor):
    what: Literal["output"]
    ms: float | None  # since the frame began, if it began on this host


class StartLabel(_OfFrame):
    what: Literal["start"]
    seed: int | None  # of random inputs, or None if the inputs were sent


class FailedLabel(_OfFrame):
    what: Literal["failed"]
    stage: int  # 0 if a tensor could not be encoded or decoded
    cause: str


FrameLabel = Union[TensorLabel, OutputLabel, StartLabel, FailedLabel]
TransferLabel = Union[PlainLabel, WeightLabel, FrameLabel]


def epoch_of(label: TransferLabel) -> int | None:
    """None for a transfer that belongs to no frame."""
    if label["what"] in ("piece", "weight", "order", "probe", "figures"):
        return None
    return label["epoch"]


class _RawSpec(TypedDict):
    shape: Sequence[int]
    dtype: str  # "object" for strings, and for what is no tensor
    is_exact: bool  # False if the runtime may give it another shape


class TensorSpec(_RawSpec, total=False):
    encoding: Encoding  # between workers. To and from the coordinator it is raw


class LinkEmulation(TypedDict):
    mbps: float
    delay_ms: float
    return_delay_ms: float  # of the acknowledgements


class CacheSpec(TypedDict):
    past: str
    present: str
    empty_shape: Sequence[int]
    dtype: str


class CountedSpec(TypedDict):
    """An input that follows from a step's counts of new and past tokens."""

    kind: Literal["mask", "positions", "has_past", "sizes"]
    shape: Sequence[int]  # the first two kinds have their own last axis
    dtype: str
    terms: Sequence[Sequence[int]]  # of each size: a constant, and a factor for each count


class DecodingSpec(TypedDict):
    caches: list[CacheSpec]
    counted: dict[str, CountedSpec]
    logits: str  # the output for which the likeliest next token is sent


class _FirstStage(TypedDict):
    number: int
    pieces: list[str]  # the SHA-256 of each, in the file's order
    inputs: Sequence[str]
    outputs: Sequence[str]


class StageSpec(_FirstStage, total=False):
    decoding: DecodingSpec  # of a language model's stage


class _FirstOrder(TypedDict):
    epoch: int
    target: Hello
    suffix: str  # of the stages' files
    stages: list[StageSpec]
    specs: dict[str, TensorSpec]
    routes: dict[str, list[str]]  # by tensor, the other hosts that need it
    inputs: list[str]  # on the source
    outputs: list[str]  # on the sink


class WorkOrder(_FirstOrder, total=False):
    """What one host does in one epoch."""

    window: int  # the most frames under way, so that any before those was given up
    bundling: list[str]  # the hosts that read bundles
    emulated: dict[str, LinkEmulation]  # by receiver
    is_exclusive: bool  # the present stages end before these are loaded, to make room


class LinkStats(TypedDict):
    """Totals so far. `timed_*` count only chunks large or queued enough to show the bandwidth."""

    bytes: float
    busy_s: float
    timed_bytes: float
    timed_s: float
    stalled_s: float  # since an acknowledgement has been due


class StageStats(TypedDict):
    frames: float
    busy_s: float
    cpu_s: float
    running_s: float  # on the present frame


class EpochStats(TypedDict, total=False):
    """A worker has none before its first epoch."""

    epoch: int
    stages: dict[str, StageStats]  # by number
    busy_s: float


class _ProcessStats(EpochStats, total=False):
    peak_bytes: int  # of resident memory, where the system shows it


class WorkerStats(_ProcessStats):
    at_s: float
    links: dict[str, LinkStats]  # by receiver
    contention: float


class _Chunk(TypedDict):
    kind: Literal["chunk"]
    number: int
    offset: int
    total: int
    label: TransferLabel


class ChunkMessage(_Chunk, total=False):
    can_wait: bool  # its acknowledgement may come later, in a bundle


class _Acknowledged(TypedDict):
    kind: Literal["ack"]
    number: int


class AckMessage(_Acknowledged, total=False):
    cpu_s: float  # of a worker's whole process so far
    held_s: float  # since the chunk arrived


class _Greeting(TypedDict, total=False):
    features: Sequence[str]


class HelloMessage(_Greeting):
    kind: Literal["hello"]
    protocol: int
    name: str


class PingMessage(TypedDict):
    """Asks for `WorkerStats`."""

    kind: Literal["ping"]
    epoch: int
    floor: int  # the first frame that is still wanted


class PeersMessage(TypedDict):
    kind: Literal["peers"]
    addresses: Mapping[str, tuple[str, int]]


class ProbeMessage(TypedDict):
    kind: Literal["probe"]
    to: str
    size_bytes: int


class SignalMessage(TypedDict):
    """`spin` has the worker measure its contention, and `bye` ends the run."""

    kind: Literal["spin", "bye"]


class WelcomeMessage(_Greeting):
    kind: Literal["welcome"]
    cores: int


class _Ready(TypedDict):
    kind: Literal["ready"]
    epoch: int
    error: str | None


class ReadyMessage(_Ready, total=False):
    is_refusal: bool  # the error is the worker's own, and not its runtime's


class TimedModel(TypedDict):
    piece: str
    suffix: str
    inputs: Sequence[InputSpec]


class TimeMessage(TypedDict):
    """Loop each model for its share of the time. With no time, they are only loaded for that."""

    kind: Literal["time"]
    target: Hello
    models: list[TimedModel]
    seconds: float


class TimedMessage(TypedDict):
    kind: Literal["timed"]
    mean_ms: list[float | None]  # None for one that does not run there


class ProbedMessage(TypedDict):
    kind: Literal["probed"]
    seconds: float
    cpu_s: tuple[float, float]  # so far, of the sender and of the receiver


class RefusalMessage(TypedDict):
    """A `stranger` is a sender that is not in the worker's run."""

    kind: Literal["refused", "stranger"]
    cause: str


Message = Union[
    ChunkMessage,
    AckMessage,
    HelloMessage,
    PingMessage,
    PeersMessage,
    ProbeMessage,
    SignalMessage,
    WelcomeMessage,
    ReadyMessage,
    TimeMessage,
    TimedMessage,
    ProbedMessage,
    RefusalMessage,
]
