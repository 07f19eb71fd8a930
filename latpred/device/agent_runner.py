"""Runs models on a device through its agent."""

import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from latpred.agent.protocol.measuring import (
    CachedModel,
    ComputeReply,
    ComputeRequest,
    EffortSpec,
    HandlingRequest,
    InspectReply,
    InspectRequest,
    LoadSpec,
    MemoryReply,
    MemoryRequest,
    ModelSpec,
    ReadLoadRequest,
    StepSpec,
    TimeEachRequest,
    TimeLoopReply,
    TimeLoopRequest,
    TimeReply,
    TimeRequest,
    TimingConditions,
    TraceReply,
    TraceRequest,
    UploadRequest,
)
from latpred.device.agent_process import AgentProcess
from latpred.device.embedding import without_pools
from latpred.device.executed import executed_kernels, executed_phases
from latpred.device.feeding import growing_inputs, input_specs, step_inputs, written_for_both
from latpred.device.runner import (
    BackgroundLoad,
    DecoderSteps,
    Effort,
    Health,
    LoopSetting,
    Turns,
    Visit,
)
from latpred.device.transports import Transport
from latpred.device.writing import written, written_for_training
from latpred.errors import ConnectionLostError, DeviceError, MeasurementError
from latpred.formats.table import FORMATS
from latpred.formats.written import WrittenModel
from latpred.graph.decoding import PROMPT, TOKEN
from latpred.graph.structure import Array, Graph
from latpred.loading.models import Model
from latpred.predictors.load import Load
from latpred.predictors.memory import MemoryUse
from latpred.profiles.platform import Platform, Setup
from latpred.profiles.target import Target

Result = TypeVar("Result")
_RETRY_PAUSES_S = (0.5, 2, 5)
_CHUNK_BYTES = 4 << 20
_CHUNK_TIMEOUT_S = 300


class AgentRunner:
    def __init__(self, target: Target, transport: Transport) -> None:
        """Start the agent."""
        self.target, self._transport = target, transport
        self.agent = AgentProcess(target, transport)
        self._keys: WeakKeyDictionary[Graph, int] = WeakKeyDictionary()
        self._numbers = count()
        self._sent: dict[tuple[int, Path], str] = {}
        self._persist(self.agent.start)
        greeting = self.agent.greeting
        runtime = greeting["runtime"]
        self.platform = Platform(greeting["runtime_version"], greeting["cpu"])
        self.setup = Setup(
            package=runtime["package"],
            providers=tuple(runtime["providers"]),
            precision=runtime.get("precision"),
            **greeting["machine"],
        )

    def close(self) -> None:
        self.agent.close()

    def health(self) -> Health:
        return Health(**self._persist(lambda: self.agent.ask({"action": "health"}, b"", 30)))

    def compute(self, model: Model, timeout_s: float) -> list[Array]:
        """The outputs of one run."""

        def ask(spec: ModelSpec, payload: bytes) -> ComputeReply:
            return self.agent.ask(ComputeRequest(action="compute", model=spec), payload, timeout_s)

        return [np.asarray(output) for output in self._ask_about(model, ask)["outputs"]]

    def inspect(self, model: Model, timeout_s: float) -> Visit:
        """The executed kernels, without times."""

        def ask(spec: ModelSpec, payload: bytes) -> InspectReply:
            return self.agent.ask(InspectRequest(action="inspect", model=spec), payload, timeout_s)

        return Visit(kernels=executed_kernels(model.graph, self._ask_about(model, ask)["nodes"]))

    def trace(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        """The time of each executed kernel, and of the whole model."""

        def ask(spec: ModelSpec, payload: bytes) -> TraceReply:
            request = TraceRequest(action="trace", model=spec, effort=_effort_spec(effort))
            return self.agent.ask(request, payload, timeout_s)

        reply = self._ask_about(model, ask)
        if self.target.trains:
            kernels = executed_phases(reply["nodes"], reply["node_ms"])
        else:
            kernels = executed_kernels(model.graph, reply["nodes"], reply["node_ms"])
        return Visit(tuple(reply["whole_ms"]), kernels, *_conditions(reply))

    def time(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        """The time of the whole model."""

        def ask(cached: CachedModel, payload: bytes) -> TimeReply | None:
            request = TimeRequest(action="time", model=cached, effort=_effort_spec(effort))
            return self.agent.ask(request, payload, timeout_s)

        reply = self._ask_about_cached(model, ask)
        return Visit(tuple(reply["whole_ms"]), (), *_conditions(reply), reply["power_mw"])

    def read_load(self, seconds: float) -> Load:
        """The device's present load."""
        request = ReadLoadRequest(action="read_load", seconds=seconds)
        return Load(**self._persist(lambda: self.agent.ask(request, b"", seconds + 30)))

    def time_loop(
        self, model: Model, setting: LoopSetting, effort: Effort, timeout_s: float
    ) -> Visit:
        """The times of back-to-back runs, as they come."""
        return self._loop(model, None, setting, effort, timeout_s)

    def time_step(
        self,
        steps: DecoderSteps,
        phase: str,
        setting: LoopSetting,
        effort: Effort,
        timeout_s: float,
    ) -> Visit:
        """The times of back-to-back runs of one step. A prompt is too long to warm up."""
        step = StepSpec(inputs=step_inputs(steps, phase), warms_up=phase == TOKEN)
        return self._loop(steps, step, setting, effort, timeout_s)

    def _loop(
        self,
        model: Model | DecoderSteps,
        step: StepSpec | None,
        setting: LoopSetting,
        effort: Effort,
        timeout_s: float,
    ) -> Visit:
        def ask(cached: CachedModel, payload: bytes) -> TimeLoopReply | None:
            request = TimeLoopRequest(
                action="time_loop",
                model=cached,
                effort=_effort_spec(effort),
                background=_load_spec(setting.background) if setting.background else None,
                reads_load=setting.reads_load,
                neighbours=[
                    self._keys[x.graph] for x in setting.neighbours if x.graph in self._keys
                ],
                step=step,
            )
            return self.agent.ask(request, payload, timeout_s)

        reply = self._ask_about_cached(model, ask)
        return Visit(
            tuple(reply["whole_ms"]),
            (),
            *_conditions(reply),
            reply["power_mw"],
            load=Load(**reply["load"]) if reply["load"] else None,
            mean_ms=reply["mean_ms"],
            neighbours=reply["neighbours"] or None,
        )

    def time_each(
        self, graphs: Sequence[Graph], turns: int, effort: Effort, timeout_s: float
    ) -> Turns:
        """Time many small graphs in turns, so that they share their noise."""
        models: dict[int, tuple[ModelSpec, bytes]] = {}
        for index, graph in enumerate(graphs):
            try:
                models[index] = self._described(Model(graph.name, graph))
            except MeasurementError:
                continue
        specs = [spec for spec, _ in models.values()]
        request = TimeEachRequest(
            action="time_each", models=specs, turns=turns, effort=_effort_spec(effort)
        )
        payload = b"".join(data for _, data in models.values())
        reply = self._persist(lambda: self.agent.ask(request, payload, timeout_s))
        timed = dict(zip(models, reply["turns_ms"], strict=True))
        return Turns(
            tuple(tuple(timed.get(i, ())) for i in range(len(graphs))), *_conditions(reply)
        )

    def memory(self, model: Model, timeout_s: float) -> MemoryUse | None:
        """That of a process that loads and runs the model, or None if the system does not say."""

        def ask(spec: ModelSpec, payload: bytes) -> MemoryReply | None:
            front, weights = without_pools(WrittenModel(payload, spec["pools"]))
            request = MemoryRequest(action="memory", model=spec, embedded=weights, token_inputs=[])
            return self.agent.ask(request, front, timeout_s)

        reply = None if self.target.trains else self._ask_about(model, ask)
        return MemoryUse(**reply) if reply else None

    def decoder_memory(self, steps: DecoderSteps, timeout_s: float) -> MemoryUse | None:
        """That of a process that runs the prompt and then tokens, if the system says."""
        tokens = growing_inputs(steps)

        def ask(spec: ModelSpec, payload: bytes) -> MemoryReply | None:
            first: ModelSpec = {**spec, "inputs": step_inputs(steps, PROMPT)}
            request = MemoryRequest(action="memory", model=first, embedded=[], token_inputs=tokens)
            return self.agent.ask(request, payload, timeout_s)

        return MemoryUse(**reply) if (reply := self._ask_about(steps, ask)) else None

    def time_handling(self, seconds: float, timeout_s: float) -> dict[tuple[str, int], float]:
        """Milliseconds of CPU time, by what was timed and its size in bytes."""
        request = HandlingRequest(action="time_handling", seconds=seconds)
        reply = self._persist(lambda: self.agent.ask(request, b"", timeout_s))
        return {(x["name"], x["size_bytes"]): x["ms"] for x in reply["times"]}

    def _ask_about(
        self, model: Model | DecoderSteps, ask: Callable[[ModelSpec, bytes], Result]
    ) -> Result:
        return self._persist(lambda: ask(*self._described(model)))

    def _ask_about_cached(
        self, model: Model | DecoderSteps, ask: Callable[[CachedModel, bytes], Result | None]
    ) -> Result:
        """The model is sent only if the agent no longer has it."""
        graph = (model.token if isinstance(model, DecoderSteps) else model).graph
        key = self._keys.setdefault(graph, next(self._numbers))
        reply = self._persist(lambda: ask({"key": key, "spec": None, "memory_bytes": 0}, b""))
        if reply is None:
            copies = 4 if self.target.trains else 2  # with the gradients and Adam's averages
            size = copies * graph.weight_bytes + 4 * graph.largest_activation_bytes
            reply = self._ask_about(
                model,
                lambda spec, data: ask({"key": key, "spec": spec, "memory_bytes": size}, data),
            )
        assert reply is not None
        return reply

    def _described(self, model: Model | DecoderSteps) -> tuple[ModelSpec, bytes]:
        """A language model is loaded with its token's inputs, on which a first run is short."""
        one = self._runnable(model.token if isinstance(model, DecoderSteps) else model)
        inputs = step_inputs(model, TOKEN) if isinstance(model, DecoderSteps) else input_specs(one)
        path, file = None, WrittenModel(b"")
        if isinstance(one.original, Path):
            path = self._path_on_device(one, one.original)
        elif isinstance(model, DecoderSteps) and one.original is None:
            file = written_for_both(model.prompt.graph, model.token.graph)
        else:
            file = written_for_training(one) if self.target.trains else written(one)
        spec = ModelSpec(
            inputs=inputs,
            path=path,
            length=len(file.data),
            pools=file.pools,
            appended=file.appended,
        )
        return spec, file.data

    def _runnable(self, model: Model) -> Model:
        return model.in_format(self.target.format).runnable_on(self.target.runtime)

    def _path_on_device(self, model: Model, path: Path) -> str:
        """A user's file is sent with its real weights, once for each start of the agent."""
        row = FORMATS[model.format or self.target.format]
        suffix = row.suffixes[0] if row.only_runtime else None  # which that runtime goes by
        names = [path.name, *model.companion_files()] if suffix else []
        if self._transport.shares_files and all(x.endswith((suffix or "", ".bin")) for x in names):
            return str(path.absolute())
        self.agent.start()
        if (self.agent.starts, path) not in self._sent:
            folder = f"files-{next(self._numbers)}"
            for name in model.companion_files():
                # OpenVINO looks for the weights under the model's name.
                self._send(path.parent / name, f"{folder}/{f'{folder}.bin' if suffix else name}")
            self._send(path, remote := f"{folder}/{folder}{suffix or f'.{self.target.format}'}")
            self._sent[self.agent.starts, path] = remote
        return self._sent[self.agent.starts, path]

    def _send(self, path: Path, remote: str) -> None:
        try:
            with path.open("rb") as file:
                request = UploadRequest(action="upload", path=remote, offset=0)
                while chunk := file.read(_CHUNK_BYTES):
                    self.agent.ask(request, chunk, _CHUNK_TIMEOUT_S)
                    request["offset"] = file.tell()
        except OSError as error:
            raise MeasurementError(f"{path} cannot be read: {error.strerror}") from error

    def _persist(self, job: Callable[[], Result]) -> Result:
        """Do the job from its start again if the connection drops."""
        for pause_s in (*_RETRY_PAUSES_S, None):
            try:
                return job()
            except ConnectionLostError as error:
                cause = f" ({error})" if str(error) else ""
                time.sleep(pause_s or 0)
        raise DeviceError(
            f"The connection to '{self.target.device}' dropped, and {len(_RETRY_PAUSES_S)} tries "
            f"did not bring it back{cause}. The measurements so far are kept: run the same command "
            "to resume."
        )


def _effort_spec(effort: Effort) -> EffortSpec:
    return {"runs": effort.runs, "seconds": effort.seconds, "patience_s": effort.patience_s}


def _load_spec(load: BackgroundLoad) -> LoadSpec:
    return {"cpu": load.cpu, "kind": load.kind, "held_bytes": load.held_bytes}


def _conditions(reply: TimingConditions) -> tuple[tuple[float, ...], Health]:
    return tuple(reply["reference_ms"]), Health(**reply["health"])
