"""The resident memory of a fresh process that loads and runs a model.

The agent's own process holds other models, and tunes its allocator, so it starts another.
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path

from ..protocol.measuring import Hello, InputSpec, MemoryReply

_STATUS = Path("/proc/self/status")  # `ru_maxrss` would include the peak of the parent
# What importing the agent adds is taken off. The process ends when its input closes.
_PROGRAM = """
import sys
sys.path[0] = sys.argv[1]
import json, os, pathlib, threading, numpy

def resident(name):
    return int(pathlib.Path("/proc/self/status").read_text().split(name)[1].split()[0]) << 10

hello, inputs, token_inputs, path, scratch = json.loads(sys.stdin.readline())
replies = os.dup(1)
os.dup2(2, 1)
before = resident("VmRSS:")
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
from latpred_agent.agent.measure.random_data import make_feeds, shared_feeds
from latpred_agent.agent.runtimes import open_runtime
own = resident("VmRSS:") - before

runtime = open_runtime(hello, pathlib.Path(scratch))
session = runtime.load(pathlib.Path(path), make_feeds(inputs, uniform=True), False)
loading = resident("VmHWM:")
session.run()
for step in token_inputs:  # a run's results are held while the next are made, as a cache is
    session.feed(shared_feeds(step))
    session.run()
session.run()  # ONNX Runtime lays its tensors out anew for the second run
peak = resident("VmHWM:")
running = peak if peak > loading else resident("VmRSS:")
os.write(replies, json.dumps([loading - own, running - own]).encode())
os._exit(0)
"""


def measure_memory(
    hello: Hello,
    path: Path,
    scratch: Path,
    inputs: list[InputSpec],
    token_inputs: list[list[InputSpec]],
) -> MemoryReply | None:
    """None on a system that does not show a process's peak."""
    if not _STATUS.exists() or b"VmHWM" not in _STATUS.read_bytes():
        return None
    command = [sys.executable, "-c", _PROGRAM, sys.argv[0]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin is not None and process.stdout is not None
        job = [hello, inputs, token_inputs, str(path), str(scratch)]
        process.stdin.write(json.dumps(job).encode() + b"\n")
        process.stdin.flush()
        printed = process.stdout.read()
    if not printed:
        raise RuntimeError(f"a fresh process could not run it (exit status {process.returncode})")
    loading, running = json.loads(printed)
    return {"loading_bytes": loading, "running_bytes": running}
