"""Answers latpred's requests on standard input and output until the input closes."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import sys
import threading
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from ..addresses import LOOPBACK
from .measure import machine
from .measure.background import LoadGenerator
from .measure.core_kinds import keep_to_one_kind
from .measure.handling import time_handling
from .measure.load_gauge import LoadGauge
from .measure.neighbours import running_beside
from .measure.peak_memory import measure_memory
from .measure.power import PowerMeter
from .measure.random_data import (
    fill_weight_pools,
    make_feeds,
    with_appended_weights,
    write_with_weights,
)
from .measure.sensors import Sensors
from .measure.stopwatch import Stopwatch, time_runs, time_throughout
from .protocol.frames import read_frame, write_frame
from .protocol.measuring import (
    CachedModel,
    ComputeReply,
    ComputeRequest,
    FailureReply,
    Greeting,
    Hello,
    InspectReply,
    InspectRequest,
    LoadReading,
    MachineDetails,
    MemoryReply,
    MemoryRequest,
    ModelSpec,
    ReadLoadRequest,
    Reply,
    Request,
    TimeEachReply,
    TimeEachRequest,
    TimeLoopReply,
    TimeLoopRequest,
    TimeReply,
    TimeRequest,
    TraceReply,
    TraceRequest,
    UploadRequest,
    WorkerReply,
    WorkerRequest,
)
from .runtimes import LeftToCpuError, RuntimeSession, open_runtime

_SESSION_OVERHEAD_BYTES = 2 << 20


class AgentServer:
    def __init__(self, hello: Hello, scratch: Path) -> None:
        """Open the runtime and the sensors."""
        # Before the runtime, which may note the cores once and for all.
        self._all_cores = machine.cores()
        choice, self._cpu = keep_to_one_kind(
            self._all_cores if hello.get("every_core") else hello["threads"]
        )
        self._runtime = open_runtime(hello, scratch)
        self._hello, self._scratch, self._sensors = hello, scratch, Sensors()
        self._machine: MachineDetails = {
            "cores": machine.cores(),
            "governor": machine.governor(),
            "memory_bytes": machine.memory_bytes(),
            "disk_bytes": shutil.disk_usage(scratch).free,
            "total_memory_bytes": machine.total_memory_bytes(),
            "mixes_cores": choice.is_mixed,
        }
        self._power, self._background = PowerMeter(), LoadGenerator()
        self._gauge = LoadGauge(hello["threads"], hello["provider"])
        self._stopwatch = Stopwatch(hello["threads"])
        self._loaded: OrderedDict[int, tuple[RuntimeSession, int]] = OrderedDict()
        self._room_bytes = min(machine.memory_bytes() // 4, 4 << 30)

    def describe(self) -> Greeting:
        return {
            "runtime_version": self._runtime.version,
            "cpu": self._cpu,
            "leaves_out_cores": self._machine["cores"] < self._all_cores,
            "runtime": self._runtime.details,
            "machine": self._machine,
        }

    def answer(self, request: Request, payload: bytes) -> Reply:
        """Carry out one request."""
        if request["action"] == "health":
            return self._sensors.health(fresh=True)
        if request["action"] == "upload":
            self._store(request, payload)
            return None
        if request["action"] == "start_worker":
            return self._start_worker(request)
        if request["action"] == "compute":
            return self._compute(request, payload)
        if request["action"] == "inspect":
            return self._inspect(request, payload)
        if request["action"] == "trace":
            return self._trace(request, payload)
        if request["action"] == "time":
            return self._time(request, payload)
        if request["action"] == "time_each":
            return self._time_each(request, payload)
        if request["action"] == "read_load":
            return self._read_load(request)
        if request["action"] == "memory":
            return self._memory(request, payload)
        if request["action"] == "time_handling":
            self._stopwatch.free_cores()
            return {"times": time_handling(request["seconds"])}
        return self._time_loop(request, payload)

    def _store(self, request: UploadRequest, payload: bytes) -> None:
        path = self._scratch / request["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if request["offset"] else "wb") as file:
            file.write(payload)

    def _start_worker(self, request: WorkerRequest) -> WorkerReply:
        """Start a pipeline's worker. Without a host, it listens where SSH reached this machine."""
        try:
            from .worker.listener import Listener
        except ImportError as error:
            remedy = f"Run there: {shlex.quote(sys.executable)} -m pip install pyzmq"
            raise ValueError(f"{error}. {remedy}") from None
        self._stopwatch.free_cores()
        ssh = [] if request["host"] else os.environ.get("SSH_CONNECTION", "").split()
        client, reached = (ssh[0], ssh[2]) if ssh[2:] else (None, LOOPBACK)
        host = request["host"] or reached
        listener = Listener(request["key"], host, request["port"], self._scratch)
        threading.Thread(target=listener.serve, daemon=True).start()
        return {"host": host, "port": listener.port, "ssh_client": client}

    def _compute(self, request: ComputeRequest, payload: bytes) -> ComputeReply:
        session = self._load(request["model"], payload, traced=False)
        session.run()
        return {"outputs": [output.tolist() for output in session.outputs()]}

    def _inspect(self, request: InspectRequest, payload: bytes) -> InspectReply:
        return {"nodes": self._load(request["model"], payload, traced=True).nodes()}

    def _trace(self, request: TraceRequest, payload: bytes) -> TraceReply:
        """Time each node, then the whole model straight after, under the same conditions."""
        session = self._load(request["model"], payload, traced=True)
        session.run_traced()
        _, reference_ms = self._stopwatch.time_calmly(session.run_traced, **request["effort"])
        node_ms = session.end_trace()
        whole_ms = time_runs(session.run, 1, request["effort"]["seconds"] / 4)
        return {
            "nodes": session.nodes(),
            "node_ms": node_ms,
            "whole_ms": whole_ms,
            "reference_ms": [*reference_ms, self._stopwatch.reference_ms()],
            "health": self._sensors.health(),
        }

    def _time(self, request: TimeRequest, payload: bytes) -> TimeReply | None:
        """Time the whole model, which stays loaded for its next visit while there is room."""
        if (session := self._cached(request["model"], payload)) is None:
            return None
        whole_ms, reference_ms = self._stopwatch.time_calmly(
            session.run, **request["effort"], around_burst=self._power.watching
        )
        return {
            "whole_ms": whole_ms,
            "reference_ms": reference_ms,
            "health": self._sensors.health(),
            "power_mw": self._power.latest_mw,
        }

    def _read_load(self, request: ReadLoadRequest) -> LoadReading:
        with self._background.running(None):
            return self._gauge.read(request["seconds"], self._sensors.health()["temperature_c"])

    def _time_loop(self, request: TimeLoopRequest, payload: bytes) -> TimeLoopReply | None:
        """Time the model as a user's loop would: warm, and calm or not.

        It stays on its core unless the system moves it. On a shared host, a core that has just
        woken is slower than one that a loop has kept busy.
        """
        if (session := self._cached(request["model"], payload)) is None:
            return None
        effort, health, load = request["effort"], self._sensors.health(), None
        others = [self._loaded[key][0].run for key in request["neighbours"] if key in self._loaded]
        if step := request["step"]:
            session.feed(make_feeds(step["inputs"]))
        reference_ms = self._stopwatch.reference_ms()
        with self._background.running(request["background"]), running_beside(others):
            if request["reads_load"]:  # as a prediction would, with the model at rest
                load = self._gauge.read(effort["seconds"] * 2 / 3, health["temperature_c"])
            if step is None or step["warms_up"]:
                session.run()
            with self._power.watching():
                mean_ms, whole_ms = time_throughout(session.run, effort["runs"], effort["seconds"])
        return {
            "whole_ms": whole_ms,
            "mean_ms": mean_ms,
            "reference_ms": [reference_ms, self._stopwatch.reference_ms()],
            "health": health,
            "power_mw": self._power.latest_mw,
            "load": load,
            "neighbours": len(others),
        }

    def _time_each(self, request: TimeEachRequest, payload: bytes) -> TimeEachReply:
        """Time many small models in turns. One that the runtime refuses gets no times."""
        sessions: list[RuntimeSession | None] = []
        start = 0
        for model in request["models"]:
            try:
                loaded = self._load(model, payload[start : start + model["length"]], traced=False)
                with suppress(LeftToCpuError):  # such a kernel runs there in its network too
                    loaded.run()
                sessions.append(loaded)
            except OSError:
                raise
            except Exception:  # each runtime has its own types of error
                sessions.append(None)
            start += model["length"]
        turns: list[list[float]] = [[] for _ in sessions]
        effort = request["effort"]

        def take_turns() -> None:
            for session, times in zip(sessions, turns):
                if session is not None:
                    times.append(min(time_runs(session.run, effort["runs"], effort["seconds"])))

        timed = self._stopwatch.time_calmly(take_turns, request["turns"], 0, effort["patience_s"])
        return {"turns_ms": turns, "reference_ms": timed[1], "health": self._sensors.health()}

    def _memory(self, request: MemoryRequest, payload: bytes) -> MemoryReply | None:
        model, scratch = request["model"], self._scratch
        inputs = model["inputs"], request["token_inputs"]
        if model["path"] is not None:
            return measure_memory(self._hello, scratch / model["path"], scratch, *inputs)
        path = scratch / "whole.onnx"  # only OpenVINO goes by the suffix
        try:
            if request["token_inputs"]:  # its exporters keep the weights beside the file
                fill_weight_pools(scratch, model["pools"])
            front = with_appended_weights(payload, model["appended"])
            write_with_weights(path, front, request["embedded"])
            return measure_memory(self._hello, path, scratch, *inputs)
        finally:
            path.unlink(missing_ok=True)

    def _cached(self, model: CachedModel, payload: bytes) -> RuntimeSession | None:
        key = model["key"]
        if key not in self._loaded:
            if model["spec"] is None:
                return None
            # A large one leaves room for the small ones, or it would be loaded for every visit.
            size = min(model["memory_bytes"] + _SESSION_OVERHEAD_BYTES, self._room_bytes * 3 // 4)
            self._make_room(size)
            session = self._load(model["spec"], payload, traced=False)
            session.run()
            self._loaded[key] = (session, size)
        self._loaded.move_to_end(key)
        return self._loaded[key][0]

    def _make_room(self, size: int) -> None:
        while self._loaded and size + sum(x[1] for x in self._loaded.values()) > self._room_bytes:
            self._loaded.popitem(last=False)

    def _load(self, model: ModelSpec, payload: bytes, traced: bool) -> RuntimeSession:
        feeds = make_feeds(model["inputs"])
        if model["path"] is not None:
            return self._runtime.load(self._scratch / model["path"], feeds, traced)
        fill_weight_pools(self._scratch, model["pools"])
        data = with_appended_weights(payload, model["appended"])
        return self._runtime.load(data, feeds, traced)


def _failure(error: Exception) -> FailureReply:
    text = str(error) or type(error).__name__
    full = getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in text
    if full:
        return {"error": text, "cause": "disk"}
    return {"error": text, "cause": "import" if isinstance(error, ImportError) else ""}


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not land among the replies
    machine.keep_freed_memory()
    scratch, server = Path(sys.argv[0]).parent, None
    try:
        write_frame(replies, None)  # ready
        while True:
            request, payload = read_frame(sys.stdin.buffer)
            reply: Reply
            try:
                if server is None:
                    server = AgentServer(request, scratch)
                    reply = server.describe()
                else:
                    reply = server.answer(request, payload)
            except Exception as error:  # a failed measurement is a result
                reply = _failure(error)
            write_frame(replies, reply)
    except (EOFError, BrokenPipeError):  # the supervisor was killed, and cannot clean up
        shutil.rmtree(scratch, ignore_errors=True)
