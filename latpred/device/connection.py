"""Runs models on a device through its agent, which is started again after a crash or a hang."""

import io
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from subprocess import Popen
from typing import IO, Any
from weakref import WeakKeyDictionary

from latpred.device.agent.frames import read_frame, write_frame
from latpred.device.executed import executed_kernels
from latpred.device.registry import transport_to
from latpred.device.runner import Effort, Platform, Visit
from latpred.device.target import Target
from latpred.device.transports import Transport
from latpred.errors import DeviceError, MeasurementError, MeasurementTimeoutError
from latpred.formats.onnx_writer import write_onnx
from latpred.graph.structure import Graph
from latpred.loading.models import Model

Message = dict[str, Any]
_START_TIMEOUT_S = 60


@cache
def agent_zipapp() -> bytes:
    source, packed = Path(__file__).parent / "agent", io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("__main__.py", "from latpred_agent.server import main\nmain()\n")
        for path in sorted(source.rglob("*.py")):
            archive.writestr(
                f"latpred_agent/{path.relative_to(source).as_posix()}", path.read_bytes()
            )
    return packed.getvalue()


@contextmanager
def connect(target: Target) -> Iterator["AgentRunner"]:
    runner = AgentRunner(target, transport_to(target.device))
    try:
        yield runner
    finally:
        runner.close()


class AgentRunner:
    def __init__(self, target: Target, transport: Transport) -> None:
        self._target, self._transport = target, transport
        self._resources = ExitStack()
        self._agent: tuple[Popen[bytes], IO[bytes]] | None = None
        self._keys: WeakKeyDictionary[Graph, int] = WeakKeyDictionary()
        self._next_key = count()
        self.platform = self._start()

    def close(self) -> None:
        self._agent = None
        self._resources.close()

    def inspect(self, model: Model, timeout_s: float) -> Visit:
        reply = self._ask_about(model, {"action": "inspect"}, timeout_s)
        return Visit(kernels=executed_kernels(model.graph, reply["nodes"]))

    def trace(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        reply = self._ask_about(model, {"action": "trace", "effort": vars(effort)}, timeout_s)
        kernels = executed_kernels(model.graph, reply["nodes"], reply["node_ms"])
        return Visit(tuple(reply["whole_ms"]), kernels, tuple(reply["reference_ms"]))

    def time(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        if model.graph not in self._keys:
            self._keys[model.graph] = next(self._next_key)
        request = {"action": "time", "key": self._keys[model.graph], "effort": vars(effort)}
        reply = self._ask(request, b"", timeout_s)
        if reply.get("send_model"):
            request["memory_bytes"] = (
                model.graph.weight_bytes + 4 * model.graph.largest_activation_bytes
            )
            reply = self._ask_about(model, request, timeout_s)
        return Visit(tuple(reply["whole_ms"]), (), tuple(reply["reference_ms"]))

    def _ask_about(self, model: Model, request: Message, timeout_s: float) -> Message:
        request["inputs"] = [
            {
                "name": tensor.name,
                "shape": tensor.shape,
                "dtype": tensor.dtype,
                "value": None if tensor.value is None else tensor.value.tolist(),
            }
            for tensor in model.graph.inputs
        ]
        if isinstance(model.original, Path):
            request["path"], payload = self._transport.path_on_device(model.original), b""
        elif model.original is not None:
            request["pools"], payload = {}, model.original.SerializeToString()
        else:
            written = write_onnx(model.graph)
            request["pools"], payload = written.pools, written.data
        return self._ask(request, payload, timeout_s)

    def _start(self) -> Platform:
        log = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        process = self._resources.enter_context(self._transport.start_agent(agent_zipapp(), log))
        self._agent = (process, log)
        try:
            return Platform(**self._ask(vars(self._target), b"", _START_TIMEOUT_S))
        except MeasurementError as error:
            self.close()
            raise DeviceError(f"Cannot start the runtime on {self._target}: {error}") from error

    def _ask(self, request: Message, payload: bytes, timeout_s: float) -> Message:
        if self._agent is None:
            self._start()
        assert self._agent is not None
        process, log = self._agent
        assert process.stdin is not None and process.stdout is not None
        watchdog = threading.Timer(timeout_s, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            write_frame(process.stdin, request, payload)
            reply, _ = read_frame(process.stdout)
        except (EOFError, OSError):
            watchdog.join(0.05)
            hung = not watchdog.is_alive()
            log.seek(max(log.seek(0, io.SEEK_END) - 300, 0))
            last_words = log.read().decode(errors="replace").strip()
            self.close()
            if hung:
                raise MeasurementTimeoutError(
                    f"the runtime hung: no answer in {timeout_s:.3g} s"
                ) from None
            crash = f"the runtime crashed (exit status {process.returncode}) {last_words}"
            raise MeasurementError(crash.strip()) from None
        finally:
            watchdog.cancel()
        if "error" in reply:
            raise MeasurementError(reply["error"].strip())
        return reply
