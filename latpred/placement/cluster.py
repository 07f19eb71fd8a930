"""The hosts and links that a model can be split across."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from latpred.errors import ClusterError
from latpred.placement.io.tables import LARGEST, SMALLEST
from latpred.placement.preprocessing import Preprocessing
from latpred.placement.problem import Link
from latpred.profiles.target import LOCAL, TargetQuery


@dataclass(frozen=True)
class Radio:
    up_mbps: float
    down_mbps: float
    mw_per_mbps_up: float
    mw_per_mbps_down: float
    base_mw: float
    round_trip_ms: float


# Rates and power are from JointDNN (Eshratifar et al.), table 3. Round trips are those of
# WebPageTest's connections 3GFast, LTE and FIOS; the last stands for a server near the Wi-Fi.
PRESETS = {
    "3g": Radio(1.1, 2.0275, 868.98, 122.12, 817.88, 150),
    "lte": Radio(5.85, 13.76, 438.39, 51.97, 1288.04, 70),
    "wifi": Radio(18.88, 54.97, 283.17, 137.01, 132.86, 4),
}

_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_MBPS = {"kbps": 1e-3, "mbps": 1.0, "gbps": 1e3}
_MILLIWATTS = {"mw": 1.0, "w": 1e3}


@dataclass(frozen=True)
class Host:
    """Its speed is a profile, 10⁹ multiply-adds a second, or a CSV file of layers' times."""

    speed: TargetQuery | float | Path
    memory_bytes: float = math.inf
    method: str | None = None
    load: str | float | None = None
    power_mw: float | None = None
    cut_ms: float | None = None
    price_per_hour: float = 0.0
    pinned: tuple[str, ...] = ()  # patterns of layers' names
    forbidden: tuple[str, ...] = ()
    worker: tuple[str, int] | None = None  # where one that was started by hand listens
    address: str | None = None  # by which the others reach one that latpred starts
    port: int | None = None
    samples: int | None = None  # that it trains on
    machine: str | None = None  # hosts on the same one share its cores
    cores: float | None = None
    peak_memory_bytes: float = math.inf  # of its process, where `memory_bytes` is of weights

    def machine_key(self, name: str) -> str:
        """Hosts with the same one share a machine."""
        is_here = isinstance(self.speed, TargetQuery) and self.speed.device == LOCAL
        return (self.machine or "").strip().casefold() or (LOCAL if is_here else f"\0{name}")


@dataclass(frozen=True)
class Cluster:
    hosts: Mapping[str, Host]
    links: Mapping[tuple[str, str], Link]
    source: str
    sink: str
    keeps_input: bool = False
    prices_per_gb: Mapping[tuple[str, str], float] = field(default_factory=dict)
    key_file: Path | None = None  # of the workers that were started by hand
    link_files: tuple[Path, ...] = ()
    server: str | None = None  # of training
    preprocessing: Preprocessing = field(default_factory=Preprocessing)


def two_host_cluster(device: Host, server: Host, link: str) -> Cluster:
    lowered = str(link).strip().lower()
    up, down = preset_links(lowered) if lowered in PRESETS else [Link(parse_rate(link))] * 2
    links = {("device", "server"): up, ("server", "device"): down}
    return Cluster({"device": device, "server": server}, links, "device", "device")


def preset_links(name: str) -> tuple[Link, Link]:
    """Up and down. The radio is at the lower end."""
    radio = PRESETS[name]
    up, down, delay_ms = radio.up_mbps, radio.down_mbps, radio.round_trip_ms / 2
    return (
        Link(up, delay_ms, send_mw=radio.mw_per_mbps_up * up + radio.base_mw),
        Link(down, delay_ms, receive_mw=radio.mw_per_mbps_down * down + radio.base_mw),
    )


def parse_host(text: str, runtime: str | None, provider: str | None, threads: int | None) -> Host:
    """A device's name, a CSV file, or a speed written as `5gflops` or `gflops=5`."""
    lowered = str(text).strip().lower()
    if lowered.endswith((".csv", ".tsv")):
        return Host(Path(text))
    figure = re.fullmatch(rf"{_NUMBER}\s*gflops|gflops\s*[=:]\s*{_NUMBER}", lowered)
    if figure is None:
        return Host(TargetQuery.parse(text, runtime, provider, threads))
    gflops = float(figure[1] or figure[2])
    if not SMALLEST <= gflops <= LARGEST:
        raise ClusterError(f"A host cannot do {text}. Give a positive speed, such as 5gflops.")
    return Host(gflops)


def _quantity(text: object, units: Mapping[str, float]) -> float | None:
    figure = re.fullmatch(rf"{_NUMBER}\s*({'|'.join(units)})", str(text).strip().lower()[:100])
    value = float(figure[1]) * units[figure[2]] if figure else math.nan
    return value if SMALLEST <= value <= LARGEST else None


def parse_rate(text: str, flag: str = "--link") -> float:
    if (mbps := _quantity(text, _MBPS)) is None:
        presets = f", or one of: {', '.join(PRESETS)}" * (flag == "--link")
        raise ClusterError(
            f"{flag} cannot be '{text}'. Give a positive bit rate such as 20mbps or 1gbps{presets}."
        )
    return mbps


def parse_power(given: str | float) -> float:
    """A bare number is in milliwatts."""
    if (milliwatts := _quantity(given, _MILLIWATTS | {"": 1.0})) is None:
        raise ClusterError(f"--power cannot be '{given}'. Give one such as 3.5w or 3500mw.")
    return milliwatts
