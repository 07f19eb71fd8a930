"""The agent's process, which is started again after a crash, a hang or a dropped connection."""

import io
import shlex
import subprocess
import tempfile
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, cast, overload

from latpred.agent.protocol.frames import read_frame, write_frame
from latpred.agent.protocol.measuring import (
    ComputeReply,
    ComputeRequest,
    FailureReply,
    Greeting,
    HandlingReply,
    HandlingRequest,
    HealthReading,
    HealthRequest,
    Hello,
    InspectReply,
    InspectRequest,
    LoadReading,
    MemoryReply,
    MemoryRequest,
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
from latpred.device.system_libraries import library_remedy
from latpred.device.transports import Transport
from latpred.errors import (
    ConnectionLostError,
    DeviceError,
    MeasurementError,
    MeasurementTimeoutError,
    MissingRuntimeError,
)
from latpred.profiles.target import Target

_TRACEBACK_BYTES = 16 << 10  # NumPy names a missing library far from the end of its own
# The agent, and the modules that it shares with the rest of latpred.
_SENT = (
    "agent/**/*.py",
    "addresses.py",
    "protobuf.py",
    "scratch.py",
    "tensor_encodings.py",
    "torch_program.py",
)
_START_TIMEOUT_S = 120
_EXIT_TIMEOUT_S = 5
_KEEP_ALIVE_S = 600  # the agent takes 15 minutes of silence for a lost connection
_KILLED = 137  # by SIGKILL, as when Linux runs out of memory
_MAIN = """import sys
if sys.argv[1:] == ["serve"]:
    from latpred_agent.agent.server import main
elif sys.argv[1:] == ["load"]:
    from latpred_agent.agent.measure.background import main
else:
    from latpred_agent.agent.supervisor import main
main()
"""
# One line that any shell passes on. It saves the zipapp from standard input, and runs it.
# Models are stored beside it, so it avoids a /tmp in RAM, as on Debian 13 and its Pi OS.
_BOOTSTRAP = (
    "import sys; del sys.path[0]; import os, pathlib, runpy, tempfile; "
    'table = pathlib.Path("/proc/mounts"); '
    'mounts = table.read_bytes() if os.access(table, os.R_OK) else b""; '
    'moves = b" /tmp tmpfs " in mounts and b" /var/tmp tmpfs " not in mounts '
    'and os.access("/var/tmp", os.W_OK) and not os.environ.get("TMPDIR"); '
    'folder = tempfile.TemporaryDirectory(prefix="latpred-", dir="/var/tmp" if moves else None); '
    'path = pathlib.Path(folder.name, "agent.pyz"); path.write_bytes(sys.stdin.buffer.read({})); '
    'runpy.run_path(str(path), run_name="__main__")'
)


@cache
def agent_zipapp(main: str = _MAIN) -> bytes:
    """The agent, packed as one file."""
    source, packed = Path(__file__).parents[1], io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", main)
        archive.writestr("latpred_agent/__init__.py", "")
        for path in sorted(x for pattern in _SENT for x in source.glob(pattern)):
            archive.writestr(
                f"latpred_agent/{path.relative_to(source).as_posix()}", path.read_bytes()
            )
    return packed.getvalue()


def worker_zipapp() -> bytes:
    return agent_zipapp("from latpred_agent.agent.worker.by_hand import main\nmain()\n")


def hello_for(target: Target) -> Hello:
    """The message that has an agent open a target's runtime."""
    return {"runtime": target.runtime, "provider": target.provider, "threads": target.threads or 1}


class AgentProcess:
    def __init__(self, target: Target, transport: Transport) -> None:
        """Prepare an agent, without starting it."""
        self._target, self._transport = target, transport
        self.process: subprocess.Popen[bytes] | None = None
        self.starts = 0
        self._is_ready = False  # once the agent's own imports have worked
        self._hello = hello_for(target)
        self.greeting: Greeting  # once it has started

    def start(self) -> None:
        if self.process is not None:
            return
        command = self._transport.python_command(_BOOTSTRAP.format(len(agent_zipapp())))
        self._log: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is for latpred, which then ends the agent
        )
        self.starts += 1
        self._is_ready = False
        try:
            self._exchange(agent_zipapp(), _START_TIMEOUT_S)
            self._is_ready = True
            self.greeting = self.ask(self._hello, b"", _START_TIMEOUT_S)
        except BaseException as error:
            self.close()
            if isinstance(error, MeasurementError):
                raise DeviceError(f"Cannot start the runtime on {self._target}: {error}") from error
            raise

    def close(self) -> None:
        """The end of its input makes the agent clean up and go."""
        process, self.process = self.process, None
        if process is None:
            return
        assert process.stdin is not None and process.stdout is not None
        watchdog = _after(_EXIT_TIMEOUT_S, process.kill)
        with suppress(OSError):
            process.stdin.close()
        process.wait()
        watchdog.cancel()
        process.stdout.close()
        self._log.close()

    def use_every_core(self) -> None:
        """An agent that keeps to one kind starts again, because its runtime has noted them."""
        self._hello["every_core"] = True
        if self.greeting["leaves_out_cores"]:
            self.close()

    def keep_alive(self) -> None:
        """The agent skips what is not a message, but sees that latpred is still there."""
        if self.process and self.process.stdin:
            with suppress(OSError):
                self.process.stdin.write(b"\n")
                self.process.stdin.flush()

    @overload
    def ask(self, request: Hello, payload: bytes, timeout_s: float) -> Greeting: ...
    @overload
    def ask(self, request: HealthRequest, payload: bytes, timeout_s: float) -> HealthReading: ...
    @overload
    def ask(self, request: HandlingRequest, payload: bytes, timeout_s: float) -> HandlingReply: ...
    @overload
    def ask(self, request: UploadRequest, payload: bytes, timeout_s: float) -> None: ...
    @overload
    def ask(self, request: WorkerRequest, payload: bytes, timeout_s: float) -> WorkerReply: ...
    @overload
    def ask(self, request: ComputeRequest, payload: bytes, timeout_s: float) -> ComputeReply: ...
    @overload
    def ask(self, request: InspectRequest, payload: bytes, timeout_s: float) -> InspectReply: ...
    @overload
    def ask(self, request: TraceRequest, payload: bytes, timeout_s: float) -> TraceReply: ...
    @overload
    def ask(self, request: TimeRequest, payload: bytes, timeout_s: float) -> TimeReply | None: ...
    @overload
    def ask(self, request: TimeEachRequest, payload: bytes, timeout_s: float) -> TimeEachReply: ...
    @overload
    def ask(self, request: ReadLoadRequest, payload: bytes, timeout_s: float) -> LoadReading: ...
    @overload
    def ask(
        self, request: TimeLoopRequest, payload: bytes, timeout_s: float
    ) -> TimeLoopReply | None: ...
    @overload
    def ask(
        self, request: MemoryRequest, payload: bytes, timeout_s: float
    ) -> MemoryReply | None: ...
    def ask(self, request: Hello | Request, payload: bytes, timeout_s: float) -> Reply:
        """Send a request and give its reply. A failure is raised."""
        self.start()
        frame = io.BytesIO()
        write_frame(frame, request, payload)
        reply = self._exchange(frame.getvalue(), timeout_s)
        if reply is None or "error" not in reply:
            return reply
        failure = cast(FailureReply, reply)
        if failure["cause"] == "disk":
            raise self._disk_is_full()
        if failure["cause"] == "import":
            raise self._is_missing(failure["error"], shlex.join(self._target.build.packages[0]))
        raise MeasurementError(failure["error"].strip())

    def _exchange(self, data: bytes, timeout_s: float) -> Reply:
        process = self.process
        assert process is not None and process.stdin is not None and process.stdout is not None
        hung, is_over = threading.Event(), threading.Event()

        def give_up() -> None:
            hung.set()
            process.terminate()

        def keep_waiting() -> None:
            while not is_over.wait(_KEEP_ALIVE_S):
                self.keep_alive()

        if timeout_s > _KEEP_ALIVE_S:
            threading.Thread(target=keep_waiting, daemon=True).start()
        watchdog = _after(timeout_s, give_up)
        try:
            process.stdin.write(data)
            process.stdin.flush()
            return cast(Reply, read_frame(process.stdout)[0])
        except (EOFError, OSError):
            raise self._why_it_ended(process, hung.is_set(), timeout_s) from None
        finally:
            is_over.set()
            watchdog.cancel()

    def _why_it_ended(
        self, process: subprocess.Popen[bytes], hung: bool, timeout_s: float
    ) -> DeviceError:
        self._log.seek(max(self._log.seek(0, io.SEEK_END) - _TRACEBACK_BYTES, 0))
        said = self._log.read().decode(errors="replace")
        last_words = said[-300:].strip()
        self.close()
        if hung:
            return MeasurementTimeoutError(f"the runtime hung: no answer in {timeout_s:.3g} s")
        if self._transport.means_connection_lost(process.returncode):
            return ConnectionLostError(last_words)
        if any(sign in last_words for sign in ("No space left", "No usable temporary", "quota")):
            return self._disk_is_full()
        # Later, a runtime may warn of a library that it does without, and crash for another cause.
        if not self._is_ready and (remedy := library_remedy(self._target.device, said)):
            return MissingRuntimeError(remedy)
        if "No module named 'numpy'" in last_words:
            return self._is_missing("No module named 'numpy'", "numpy")
        hint = ", which often means that memory ran out" if process.returncode == _KILLED else ""
        crash = f"the runtime crashed (exit status {process.returncode}{hint}) {last_words}"
        return MeasurementError(crash.strip())

    def _is_missing(self, cause: str, package: str) -> DeviceError:
        if remedy := library_remedy(self._target.device, cause):
            return MissingRuntimeError(remedy)
        if self._target.trains and package != "numpy" and self._transport.shares_files:
            package = "'latpred[train]'"
        return MissingRuntimeError(
            f"Cannot load the runtime on {self._target}: {cause}. Install it with "
            f"`pip install {package}`, or name a Python that has it with --python."
        )

    def _disk_is_full(self) -> DeviceError:
        return DeviceError(
            f"The disk of '{self._target.device}' is full. Free some space in its temporary "
            "folder, or set TMPDIR there, then run this again."
        )


def _after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer
