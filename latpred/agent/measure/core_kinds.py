"""The kinds of core in a machine. A profile is of one kind, because their speeds differ."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import machine

_FAVOURED = 1.12  # how much faster than the others a kind's best cores may be


class Core(NamedTuple):
    """Faster ones sort last."""

    is_performance: bool = False  # one of Intel's P-cores
    speed: int = 0  # its capacity, or else its maximum frequency
    part: str = ""  # ARM's number for its design


@dataclass(frozen=True)
class CoreChoice:
    cores: list[int]  # the fastest first
    kind: str = ""  # its name, unless the machine has only one or the cores are mixed
    is_mixed: bool = False


def kinds_of(cores: Mapping[int, Core]) -> list[list[int]]:
    """The fastest first, and likewise within each."""
    kinds: list[list[int]] = []
    for number in sorted(cores, key=lambda x: (cores[x], x), reverse=True):
        core = cores[number]
        for kind in kinds:
            best = cores[kind[0]]
            if best._replace(speed=core.speed) == core and best.speed <= _FAVOURED * core.speed:
                kind.append(number)
                break
        else:
            kinds.append([number])
    return kinds


def choose_cores(
    kinds: Sequence[Sequence[int]], allowed: Collection[int], threads: int
) -> CoreChoice:
    """The fastest kind that has a core for each thread, or else all cores."""
    usable = [[core for core in kind if core in allowed] for kind in kinds]
    for rank, cores in enumerate(usable):
        if cores and len(cores) >= min(threads, len(allowed)):
            names = {0: "fastest cores", len(kinds) - 1: "slowest cores"}
            name = names.get(rank, f"cores of speed rank {rank + 1}")
            return CoreChoice(cores, name if len(kinds) > 1 else "")
    every = [core for cores in usable for core in cores]
    return CoreChoice(every, is_mixed=sum(map(bool, usable)) > 1)


def read_cores(root: Path) -> dict[int, Core]:
    """Those that are online. A figure that some lack is not used."""
    parts: dict[int, str] = {}
    for entry in machine.text_of(root / "proc/cpuinfo").split("\n\n"):
        if number := re.search(r"^processor\s*: *(\d+)", entry, re.MULTILINE):
            parts[int(number[1])] = "".join(re.findall(r"CPU part\s*: *(\S+)", entry)[:1])
    speeds: dict[int, int] = {}
    for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        read = {x: machine.text_of(root / f"sys/devices/system/cpu/cpu{x}/{name}") for x in parts}
        if all(text.strip().isdigit() for text in read.values()) and len(set(read.values())) > 1:
            speeds = speeds or {x: int(text) for x, text in read.items()}
    spans = re.findall(r"(\d+)-?(\d*)", machine.text_of(root / "sys/devices/cpu_core/cpus"))
    large = {x for first, last in spans for x in range(int(first), int(last or first) + 1)}
    return {x: Core(x in large, speeds.get(x, 0), part) for x, part in parts.items()}


def keep_to_one_kind(threads: int, root: Path = Path("/")) -> tuple[CoreChoice, str]:
    """Threads and processes that start later inherit the cores. Also gives the CPU's name."""
    if not hasattr(os, "sched_setaffinity"):
        return CoreChoice([]), machine.cpu_name(root)
    cores, allowed = read_cores(root), os.sched_getaffinity(0)
    choice = choose_cores(kinds_of(cores), allowed, threads)
    if not choice.kind:
        return choice, machine.cpu_name(root)
    os.sched_setaffinity(0, choice.cores)
    return choice, f"{machine.cpu_name(root, cores[choice.cores[0]].part)} ({choice.kind})"
