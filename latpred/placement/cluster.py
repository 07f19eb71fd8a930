"""The hosts and links that a model can be split across."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from latpred.device.target import TargetQuery
from latpred.errors import ClusterError
from latpred.placement.problem import Link

# Mbit/s up and down, from JointDNN (Eshratifar et al.), table 3.
PRESETS = {"3g": (1.1, 2.0275), "lte": (5.85, 13.76), "wifi": (18.88, 54.97)}
# Figures are kept to a range in which every time and sum stays finite.
SMALLEST, LARGEST = 1e-9, 1e12

_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_MBPS = {"kbps": 1e-3, "mbps": 1.0, "gbps": 1e3}


@dataclass(frozen=True)
class Host:
    """A profile, or a what-if speed in 10⁹ multiply-adds a second."""

    speed: TargetQuery | float
    memory_bytes: float = math.inf


@dataclass(frozen=True)
class Cluster:
    hosts: Mapping[str, Host]
    links: Mapping[tuple[str, str], Link]
    source: str
    sink: str


def two_host_cluster(device: Host, server: Host, link: str) -> Cluster:
    up, down = _parse_link(link)
    links = {("device", "server"): Link(up), ("server", "device"): Link(down)}
    return Cluster({"device": device, "server": server}, links, "device", "device")


def parse_host(text: str, runtime: str | None, provider: str | None, threads: int | None) -> Host:
    """A device's name, or a speed written as `5gflops` or `gflops=5`."""
    lowered = str(text).strip().lower()
    figure = re.fullmatch(rf"{_NUMBER}\s*gflops|gflops\s*[=:]\s*{_NUMBER}", lowered)
    if figure is None:
        return Host(TargetQuery.parse(text, runtime, provider, threads))
    gflops = float(figure[1] or figure[2])
    if not SMALLEST <= gflops <= LARGEST:
        raise ClusterError(f"A host cannot do {text}. Give a positive speed, such as 5gflops.")
    return Host(gflops)


def _parse_link(text: str) -> tuple[float, float]:
    lowered = str(text).strip().lower()
    if lowered in PRESETS:
        return PRESETS[lowered]
    figure = re.fullmatch(rf"{_NUMBER}\s*([kmg]bps)", lowered)
    if figure is None or not SMALLEST <= (mbps := float(figure[1]) * _MBPS[figure[2]]) <= LARGEST:
        raise ClusterError(
            f"--link cannot be '{text}'. Give a positive bit rate such as 20mbps or 1gbps, "
            f"or one of: {', '.join(PRESETS)}."
        )
    return mbps, mbps
