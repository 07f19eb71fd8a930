"""The true peak memory of a plain process that loads and runs a model. It uses none of latpred."""

import re
import subprocess
import sys
from pathlib import Path

# Linux's own count. `ru_maxrss` would include the peak of the process that started this one.
_PROGRAM = """
import runpy, sys
script, runtime, path = sys.argv[1:]
run = runpy.run_path(script)["LOADERS"][runtime](path)
for _ in range(3):
    outputs = run()
print(open("/proc/self/status").read())
"""


def true_peak_bytes(path: Path, runtime: str) -> int:
    """On one thread. A dimension that the file leaves open is 1."""
    script = Path(__file__).with_name("plain_loop.py")
    command = [sys.executable, "-c", _PROGRAM, str(script), runtime, str(path)]
    status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) << 10
