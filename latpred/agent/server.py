"""Answers latpred's requests on standard input and output until the input closes."""

from __future__ import annotations

import errno
import os
import shlex
import shutil
import sys
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Any

from ..addresses import LOOPBACK
from .measure import machine
from .measure.background import Background
from .measure.load_gauge import LoadGauge
from .measure.power import PowerMeter
from .measure.sensors import Sensors
from .measure.stopwatch import Stopwatch, time_runs, time_throughout
from .protocol.frames import read_frame, write_frame
from .random_data import fill_weight_pools, make_feeds, with_appended_weights
from .runtimes import Session, open_runtime

Message = dict[str, Any]
_SESSION_OVERHEAD_BYTES = 2 << 20
_ACTIONS = ("inspect", "trace", "time", "time_each", "compute", "health", "receive")
_MORE_ACTIONS = ("read_load", "time_loaded", "work")


class Server:
    def __init__(self, hello: Message, scratch: Path) -> None:
        self._runtime = open_runtime(hello, scratch)
        self._scratch, self._sensors = scratch, Sensors()
        self._setup = {
            **self._runtime.details,
            "cores": machine.cores(),
            "governor": machine.governor(),
            "memory_bytes": machine.memory_bytes(),
            "disk_bytes": shutil.disk_usage(scratch).free,
        }
        self._power, self._background = PowerMeter(), Background()
        self._gauge = LoadGauge(hello["threads"], hello["provider"])
        self._stopwatch = Stopwatch(hello["threads"])
        self._loaded: OrderedDict[str, tuple[Session, int]] = OrderedDict()
        self._room_bytes = min(machine.memory_bytes() // 4, 4 << 30)

    def describe(self) -> Message:
        platform = {"runtime_version": self._runtime.version, "cpu": machine.cpu_name()}
        return {"platform": platform, "setup": self._setup}

    def health(self, request: Message, payload: bytes) -> Message:
        return self._sensors.health(fresh=True)

    def receive(self, request: Message, payload: bytes) -> Message:
        """One stretch of a file of the user's."""
        path = self._scratch / request["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if request["offset"] else "wb") as file:
            file.write(payload)
        return {}

    def work(self, request: Message, payload: bytes) -> Message:
        """Start a pipeline's worker. Without a host, it listens where SSH reached this machine."""
        try:
            from .worker.listener import Listener
        except ImportError as error:
            remedy = f"Run there: {shlex.quote(sys.executable)} -m pip install pyzmq"
            raise ValueError(f"{error}. {remedy}") from None
        self._stopwatch.free_cores()
        reached = os.environ.get("SSH_CONNECTION", "").split()[2:3] or [LOOPBACK]
        host = request["host"] or reached[0]
        listener = Listener(request["key"], host, request["port"], self._scratch)
        threading.Thread(target=listener.serve, daemon=True).start()
        return {"host": host, "port": listener.port}

    def compute(self, request: Message, payload: bytes) -> Message:
        session = self._load(request, payload, traced=False)
        session.run()
        return {"outputs": [output.tolist() for output in session.outputs()]}

    def inspect(self, request: Message, payload: bytes) -> Message:
        return {"nodes": self._load(request, payload, traced=True).nodes()}

    def trace(self, request: Message, payload: bytes) -> Message:
        """Time each node, then the whole model straight after, under the same conditions."""
        session = self._load(request, payload, traced=True)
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

    def time(self, request: Message, payload: bytes) -> Message:
        """Time the whole model, which stays loaded for its next visit while there is room."""
        if (session := self._kept(request, payload)) is None:
            return {"send_model": True}
        whole_ms, reference_ms = self._stopwatch.time_calmly(
            session.run, **request["effort"], around_burst=self._power.watching
        )
        return {
            "whole_ms": whole_ms,
            "reference_ms": reference_ms,
            "health": self._sensors.health(),
            "power_mw": self._power.latest_mw,
        }

    def read_load(self, request: Message, payload: bytes) -> Message:
        with self._background.running(None):
            return self._gauge.read(request["seconds"], self._sensors.health()["temperature_c"])

    def time_loaded(self, request: Message, payload: bytes) -> Message:
        """Read the load as a prediction would, with the model at rest, and then time the model."""
        if (session := self._kept(request, payload)) is None:
            return {"send_model": True}
        effort, health = request["effort"], self._sensors.health()
        with self._background.running(request["background"]):
            load = self._gauge.read(effort["seconds"] * 2 / 3, health["temperature_c"])
            session.run()
            mean_ms, whole_ms = time_throughout(session.run, effort["runs"], effort["seconds"])
        return {"whole_ms": whole_ms, "mean_ms": mean_ms, "load": load, "health": health}

    def time_each(self, request: Message, payload: bytes) -> Message:
        """Time many small models in turns. One that the runtime refuses gets no times."""
        sessions: list[Session | None] = []
        start = 0
        for model in request["models"]:
            try:
                loaded = self._load(model, payload[start : start + model["length"]], traced=False)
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

    def _kept(self, request: Message, payload: bytes) -> Session | None:
        key = request["key"]
        if key not in self._loaded:
            if "inputs" not in request:
                return None
            self._keep_loaded(request, payload)
        self._loaded.move_to_end(key)
        return self._loaded[key][0]

    def _keep_loaded(self, request: Message, payload: bytes) -> None:
        size = request["memory_bytes"] + _SESSION_OVERHEAD_BYTES
        while self._loaded and size + sum(x[1] for x in self._loaded.values()) > self._room_bytes:
            self._loaded.popitem(last=False)
        session = self._load(request, payload, traced=False)
        session.run()
        self._loaded[request["key"]] = (session, size)

    def _load(self, request: Message, payload: bytes, traced: bool) -> Session:
        feeds = make_feeds(request["inputs"])
        if "path" in request:
            return self._runtime.load(self._scratch / request["path"], feeds, traced)
        fill_weight_pools(self._scratch, request["pools"])
        data = with_appended_weights(payload, request["appended"])
        return self._runtime.load(data, feeds, traced)


def _failure(error: Exception) -> Message:
    text = str(error) or type(error).__name__
    full = getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT) or "No space left" in text
    cause = "disk" if full else "import" if isinstance(error, ImportError) else ""
    return {"error": text, "cause": cause}


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not land among the replies
    machine.keep_freed_memory()
    scratch, server = Path(sys.argv[0]).parent, None
    try:
        write_frame(replies, {})  # ready
        while True:
            request, payload = read_frame(sys.stdin.buffer)
            try:
                if server is None:
                    server = Server(request, scratch)
                    reply = server.describe()
                else:
                    actions = {name: getattr(server, name) for name in _ACTIONS + _MORE_ACTIONS}
                    reply = actions[request["action"]](request, payload)
            except Exception as error:  # a failed measurement is a result
                reply = _failure(error)
            write_frame(replies, reply)
    except (EOFError, BrokenPipeError):  # the supervisor was killed, and cannot clean up
        shutil.rmtree(scratch, ignore_errors=True)
