"""The machine and the process that the agent runs in."""

from __future__ import annotations

import ctypes
import os
import platform
import re
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
# A 64-bit ARM kernel gives numbers where others give a name. These are the Raspberry Pis' cores.
_ARM_PARTS = {"0xd03": "Cortex-A53", "0xd08": "Cortex-A72", "0xd0b": "Cortex-A76"}


def text_of(path: str | Path) -> str:
    """Empty if it cannot be read."""
    try:
        # A sensor that is powered down answers EAGAIN, for which a read gives None.
        return (Path(path).read_bytes() or b"").decode(errors="replace")
    except OSError:
        return ""


def cpu_name(root: Path, only_part: str = "") -> str:
    facts = re.findall(
        r"^(model name|CPU part)\s*: *(.+)$", text_of(root / "proc/cpuinfo"), re.MULTILINE
    )
    numbers = [only_part] if only_part else [text for key, text in facts if key == "CPU part"]
    parts = dict.fromkeys(_ARM_PARTS.get(number, number) for number in numbers)
    if parts:
        return f"ARM {' and '.join(parts)}"
    return str(facts[0][1]) if facts else platform.processor() or platform.machine()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def governor(root: Path = Path("/")) -> str | None:
    """That of the cores in use. Each kind of core has its own."""
    core = min(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    path = root / f"sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor"
    return text_of(path).strip() or None


def _memory_limits(name: str, root: Path, held_bytes: int = 0) -> list[int]:
    caps = text_of(root / "sys/fs/cgroup/memory.max").split()
    return [max(int(cap) - held_bytes, 0) for cap in caps if cap.isdigit()] + [
        int(kb) << 10 for kb in re.findall(rf"{name}: *(\d+)", text_of(root / "proc/meminfo"))
    ]


def memory_bytes(root: Path = Path("/")) -> int:
    """What is free for the agent now, within a container's limit and a 32-bit address space."""
    # Not `memory.current`, which counts cached files that the kernel would give up.
    usage = text_of(root / "sys/fs/cgroup/memory.stat")
    held_bytes = sum(map(int, re.findall(r"^(?:anon|shmem) (\d+)", usage, re.MULTILINE)))
    limits = _memory_limits("MemAvailable", root, held_bytes)
    limits += [2 << 30] if ctypes.sizeof(ctypes.c_void_p) == 4 else []
    return min(limits, default=4 << 30)


def total_memory_bytes(root: Path = Path("/")) -> int | None:
    """Within a container's limit."""
    return min(_memory_limits("MemTotal", root), default=None)


def keep_freed_memory() -> None:
    """Reuse pages from one model to the next: faulting in new ones is a third of loading time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, min(256 << 20, memory_bytes() // 8))
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def return_freed_memory() -> None:
    """Give the system what the allocator has kept, so that it adds nothing to the next peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
