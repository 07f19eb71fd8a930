"""Runs the server as a child, and sees to it that nothing is left on the device.

The server cannot do that itself: its runtime may crash, or hang in native code.
"""

from __future__ import annotations

import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from ..scratch import claim

# A network that vanishes closes no stream. latpred breaks the silence of a longer request.
_ABANDONED_S = 15 * 60


def main() -> None:
    """The zipapp lies in a folder of the agent's own, which is removed at the end."""
    program = Path(sys.argv[0])
    claim(program.parent)  # for the next agent to remove, should this process be killed
    server = subprocess.Popen(
        [sys.executable, str(program), "serve"],
        stdin=subprocess.PIPE,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # NumPy's idle threads spin
    )
    for name in ("SIGTERM", "SIGHUP", "SIGINT"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), lambda *_: server.kill())
    chunks: queue.Queue[bytes] = queue.Queue()

    def listen() -> None:
        with suppress(OSError):
            while chunk := os.read(0, 1 << 20):
                chunks.put(chunk)
        server.kill()

    def pass_on() -> None:
        with suppress(OSError, queue.Empty):
            while server.stdin:
                server.stdin.write(chunks.get(timeout=_ABANDONED_S))
                server.stdin.flush()
        server.kill()

    for job in (listen, pass_on):
        threading.Thread(target=job, daemon=True).start()
    status = server.wait()
    shutil.rmtree(program.parent, ignore_errors=True)
    os._exit(128 - status if status < 0 else status)
