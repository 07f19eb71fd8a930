"""The requests that latpred sends to its agent, and the reply to each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, TypedDict, Union


class _RuntimeChoice(TypedDict):
    runtime: str
    provider: str
    threads: int


class Hello(_RuntimeChoice, total=False):
    """The first request: the runtime to open."""

    every_core: bool  # or else the agent keeps to one kind


class _RuntimeBasics(TypedDict):
    package: str
    providers: list[str]


class RuntimeDetails(_RuntimeBasics, total=False):
    precision: str


class MachineDetails(TypedDict):
    cores: int
    governor: str | None
    memory_bytes: int
    disk_bytes: int
    total_memory_bytes: int | None
    mixes_cores: bool


class Greeting(TypedDict):
    runtime_version: str
    cpu: str
    leaves_out_cores: bool
    runtime: RuntimeDetails
    machine: MachineDetails


class FailureReply(TypedDict):
    """May come in place of any reply."""

    error: str
    cause: Literal["disk", "import", ""]


class InputSpec(TypedDict):
    name: str
    shape: Sequence[int]
    dtype: str
    value: Any  # nested lists, or None for made-up values


class NoiseSpec(TypedDict):
    """Normally distributed float32 weights."""

    mean: float
    deviation: float
    size_bytes: int


class EmbeddedWeight(NoiseSpec):
    header: str  # in hexadecimal: what stands before the values in an ONNX file


class ModelSpec(TypedDict):
    """A file on the device, or else `length` bytes of the payload and the weights to make up."""

    inputs: list[InputSpec]
    path: str | None
    length: int
    pools: dict[str, NoiseSpec]
    appended: list[NoiseSpec]


class CachedModel(TypedDict):
    """A request without `spec` gets the reply None if the agent does not hold the model."""

    key: int
    spec: ModelSpec | None
    memory_bytes: int


class EffortSpec(TypedDict):
    runs: int
    seconds: float
    patience_s: float


class LoadSpec(TypedDict):
    """A background load to create."""

    cpu: float
    kind: str
    held_bytes: int


class HealthReading(TypedDict):
    temperature_c: float | None
    limit_c: float | None
    throttled: bool
    undervoltage: bool


class GpuReading(TypedDict, total=False):
    gpu: float
    gpu_memory: float
    gpu_temperature: float


class LoadReading(GpuReading):
    cpu: float
    memory: float | None
    temperature: float | None


class ExecutedNode(TypedDict):
    """One node of the graph that the runtime executes."""

    op: str
    inputs: list[str]  # without constants
    outputs: list[str]
    origins: list[str]  # names that may be a layer or tensor of the model that it came from
    activation: str  # the operator applied to its result, if any
    decomposition: list[str]  # the layers that exporters write for `activation`, or else for `op`
    # Of its output. A "blocked" node may also have fused an addition that it does not name.
    layout: Literal["inherited", "plain", "other", "blocked", "to_blocked", "to_plain"]
    is_view: bool  # it computes nothing, so its layers ran in the node before


class HealthRequest(TypedDict):
    action: Literal["health"]


class UploadRequest(TypedDict):
    """The payload is one chunk of a user's file. The reply is None."""

    action: Literal["upload"]
    path: str
    offset: int


class WorkerRequest(TypedDict):
    action: Literal["start_worker"]
    key: str
    host: str | None
    port: int


class WorkerReply(TypedDict):
    host: str
    port: int
    ssh_client: str | None  # where SSH came from, if it chose the host


class ComputeRequest(TypedDict):
    action: Literal["compute"]
    model: ModelSpec


class ComputeReply(TypedDict):
    outputs: list[Any]  # each as nested lists


class InspectRequest(TypedDict):
    action: Literal["inspect"]
    model: ModelSpec


class InspectReply(TypedDict):
    nodes: list[ExecutedNode]


class TimingConditions(TypedDict):
    reference_ms: list[float]
    health: HealthReading


class TraceRequest(TypedDict):
    action: Literal["trace"]
    model: ModelSpec
    effort: EffortSpec


class TraceReply(TimingConditions):
    nodes: list[ExecutedNode]
    node_ms: list[list[float]]
    whole_ms: list[float]


class TimeRequest(TypedDict):
    action: Literal["time"]
    model: CachedModel
    effort: EffortSpec


class TimeReply(TimingConditions):
    whole_ms: list[float]
    power_mw: float | None


class TimeEachRequest(TypedDict):
    action: Literal["time_each"]
    models: list[ModelSpec]
    turns: int
    effort: EffortSpec


class TimeEachReply(TimingConditions):
    turns_ms: list[list[float]]


class ReadLoadRequest(TypedDict):
    action: Literal["read_load"]
    seconds: float


class StepSpec(TypedDict):
    """The inputs of one step of a language model, in place of those that it was loaded with."""

    inputs: list[InputSpec]
    warms_up: bool


class TimeLoopRequest(TypedDict):
    """A neighbour that the agent no longer holds is left out."""

    action: Literal["time_loop"]
    model: CachedModel
    effort: EffortSpec
    background: LoadSpec | None
    reads_load: bool
    neighbours: list[int]  # the keys of cached models, which run on other cores meanwhile
    step: StepSpec | None


class TimeLoopReply(TimeReply):
    mean_ms: float
    load: LoadReading | None
    neighbours: int


class MemoryRequest(TypedDict):
    """The reply is None where the system does not show a process's peak."""

    action: Literal["memory"]
    model: ModelSpec
    embedded: list[EmbeddedWeight]
    token_inputs: list[list[InputSpec]]  # of a language model's steps after its prompt


class MemoryReply(TypedDict):
    loading_bytes: int
    running_bytes: int


class HandlingRequest(TypedDict):
    action: Literal["time_handling"]
    seconds: float


class HandlingTime(TypedDict):
    name: str
    size_bytes: int
    ms: float


class HandlingReply(TypedDict):
    times: list[HandlingTime]


Request = Union[
    HealthRequest,
    UploadRequest,
    WorkerRequest,
    ComputeRequest,
    InspectRequest,
    TraceRequest,
    TimeRequest,
    TimeEachRequest,
    ReadLoadRequest,
    TimeLoopRequest,
    MemoryRequest,
    HandlingRequest,
]
Reply = Union[
    Greeting,
    FailureReply,
    HealthReading,
    WorkerReply,
    ComputeReply,
    InspectReply,
    TraceReply,
    TimeReply,
    TimeEachReply,
    LoadReading,
    TimeLoopReply,
    MemoryReply,
    HandlingReply,
    None,
]
