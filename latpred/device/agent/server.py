"""Answers latpred's requests on standard input and output until the input closes."""

from __future__ import annotations

import os
import queue
import shutil
import sys
import threading
from collections import OrderedDict
from pathlib import Path
from typing import Any

from . import machine
from .frames import read_frame, write_frame
from .random_data import fill_weight_pools, make_feeds
from .runtimes import Feeds, Runtime, Session, open_runtime
from .stopwatch import Stopwatch, time_runs

Message = dict[str, Any]
_SESSION_OVERHEAD_BYTES = 2 << 20


class Server:
    def __init__(self, hello: Message, scratch: Path) -> None:
        self._runtime: Runtime = open_runtime(hello, scratch)
        self._scratch = scratch
        self._stopwatch = Stopwatch(may_change_core=hello["threads"] == 1)
        self._loaded: OrderedDict[str, tuple[Session, Feeds, int]] = OrderedDict()
        self._room_bytes = min(machine.memory_bytes() // 4, 4 << 30)

    def describe(self) -> Message:
        return {"runtime_version": self._runtime.version, "cpu": machine.cpu_name()}

    def inspect(self, request: Message, payload: bytes) -> Message:
        return {"nodes": self._load(request, payload, traced=True).nodes()}

    def trace(self, request: Message, payload: bytes) -> Message:
        """Time each node, then the whole model straight after, under the same conditions."""
        session, feeds = self._load(request, payload, traced=True), make_feeds(request["inputs"])
        session.run(feeds)
        _, reference_ms = self._stopwatch.time_calmly(
            lambda: session.run(feeds), **request["effort"]
        )
        node_ms = session.end_trace()
        whole_ms = time_runs(lambda: session.run(feeds), 1, request["effort"]["seconds"] / 4)
        return {
            "nodes": session.nodes(),
            "node_ms": node_ms,
            "whole_ms": whole_ms,
            "reference_ms": [*reference_ms, self._stopwatch.reference_ms()],
        }

    def time(self, request: Message, payload: bytes) -> Message:
        """Time the whole model, which stays loaded for its next visit while there is room."""
        key = request["key"]
        if key not in self._loaded:
            if "inputs" not in request:
                return {"send_model": True}
            self._keep_loaded(request, payload)
        self._loaded.move_to_end(key)
        session, feeds, _ = self._loaded[key]
        timed = self._stopwatch.time_calmly(lambda: session.run(feeds), **request["effort"])
        return {"whole_ms": timed[0], "reference_ms": timed[1]}

    def _keep_loaded(self, request: Message, payload: bytes) -> None:
        size = request["memory_bytes"] + _SESSION_OVERHEAD_BYTES
        while self._loaded and size + sum(x[2] for x in self._loaded.values()) > self._room_bytes:
            self._loaded.popitem(last=False)
        session, feeds = self._load(request, payload, traced=False), make_feeds(request["inputs"])
        session.run(feeds)
        self._loaded[request["key"]] = (session, feeds, size)

    def _load(self, request: Message, payload: bytes, traced: bool) -> Session:
        if "path" in request:
            return self._runtime.load(Path(request["path"]), traced)
        fill_weight_pools(self._scratch, request["pools"])
        path = self._scratch / "model"
        path.write_bytes(payload)
        try:
            return self._runtime.load(path, traced)
        finally:
            path.unlink()


def _receive(requests: queue.Queue[tuple[Message, bytes]], scratch: Path) -> None:
    """On its own thread, so that the agent ends with latpred even in the middle of a run."""
    try:
        while True:
            requests.put(read_frame(sys.stdin.buffer))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


def main() -> None:
    """The one argument is a folder of the agent's own, which it removes when it ends."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a runtime prints must not land among the replies
    machine.keep_freed_memory()
    scratch = Path(sys.argv[1])
    requests: queue.Queue[tuple[Message, bytes]] = queue.Queue()
    threading.Thread(target=_receive, args=(requests, scratch), daemon=True).start()
    server = None
    while True:
        request, payload = requests.get()
        try:
            if server is None:
                server = Server(request, scratch)
                reply = server.describe()
            else:
                actions = {"inspect": server.inspect, "trace": server.trace, "time": server.time}
                reply = actions[request["action"]](request, payload)
        except Exception as error:  # a failed measurement is a result
            reply = {"error": str(error) or type(error).__name__}
        try:
            write_frame(replies, reply)
        except BrokenPipeError:
            continue  # latpred is gone, and the other thread is about to clean up
