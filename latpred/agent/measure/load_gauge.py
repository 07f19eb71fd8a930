"""Reads how much other work the device has."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import threading
import time
from pathlib import Path

from ..protocol.measuring import GpuReading, LoadReading
from . import machine

_BLOCK = bytes(256 << 10)  # hashing it lets go of the interpreter's lock
_GPU_WINDOW_S = 1.0  # NVML averages over up to this long, which must not hold latpred's own runs
_GPU_QUERY = "--query-gpu=utilization.gpu,memory.used,memory.total,temperature.gpu"


def competing_work(threads: int, seconds: float) -> float:
    """The processor time that others take for each second that a busy thread gets.

    Utilisation stops at 100%, and knows neither priorities nor the cores that a thread may use.
    """
    start, used = time.perf_counter(), time.process_time()

    def spin() -> None:
        while time.perf_counter() < start + seconds:
            hashlib.sha256(_BLOCK)

    others = [threading.Thread(target=spin) for _ in range(threads - 1)]
    for thread in others:
        thread.start()
    spin()
    for thread in others:
        thread.join()
    wanted = threads * (time.perf_counter() - start)
    return max(wanted / max(time.process_time() - used, 1e-3) - 1, 0.0)


def memory_in_use(meminfo: Path = Path("/proc/meminfo")) -> float | None:
    """The share of memory in use, or None if it is unknown."""
    try:
        sizes = dict(re.findall(r"(MemTotal|MemAvailable): *(\d+)", meminfo.read_text()))
        return 1 - int(sizes["MemAvailable"]) / int(sizes["MemTotal"])
    except (OSError, KeyError, ZeroDivisionError):
        return None


def read_gpu() -> GpuReading:
    """NVML's figures for the first visible GPU, through its own program. A GPU may lack some."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0] or "0"
    command = ["nvidia-smi", f"--id={first}", _GPU_QUERY, "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
        busy, used, total, celsius = (
            int(text) if text.strip().isdigit() else None for text in answer.stdout.split(b",")
        )
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return {}
    reading: GpuReading = {}
    if busy is not None:
        reading["gpu"] = busy / 100
    if used is not None and total:
        reading["gpu_memory"] = used / total
    if celsius is not None:
        reading["gpu_temperature"] = celsius
    return reading


class LoadGauge:
    def __init__(self, threads: int, provider: str) -> None:
        """Find out what can be read here."""
        self._threads = min(threads, machine.cores())
        self._has_gpu = shutil.which("nvidia-smi") is not None
        self._least_s = _GPU_WINDOW_S if self._has_gpu and provider != "cpu" else 0

    def read(self, seconds: float, temperature_c: float | None) -> LoadReading:
        """Read the present load."""
        reading: LoadReading = {
            "cpu": competing_work(self._threads, max(seconds, self._least_s)),
            "memory": memory_in_use(),
            "temperature": temperature_c,
        }
        return {**reading, **read_gpu()} if self._has_gpu else reading
