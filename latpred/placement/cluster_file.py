"""Reads a cluster file. Keys and host names may be in any letter case."""

import math
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from latpred.device.target import TargetQuery
from latpred.errors import ClusterError, LatpredError, suggest
from latpred.files import decode_text
from latpred.placement.cluster import LARGEST, PRESETS, SMALLEST, Cluster, Host
from latpred.placement.problem import Link

FORMAT = 1
MAX_BYTES = 1_000_000
_MAX_LINE = 2_000  # the parser's time grows with the square of a dotted key's length
_TARGET_KEYS = ("device", "runtime", "provider", "threads")


def read_cluster(path: Path) -> Cluster:
    try:
        return _cluster(_parse(path))
    except LatpredError as error:
        raise ClusterError(f"{path}: {error}") from error


def _parse(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ClusterError(
            f"Cannot open the cluster file: {error.strerror}. Check the path."
        ) from error
    text = decode_text(data)
    if len(data) > MAX_BYTES or any(len(line) > _MAX_LINE for line in text.split("\n")):
        raise ClusterError(
            f"A cluster file is at most 1 MB, in lines of at most {_MAX_LINE} characters. "
            "Check that this is the right file."
        )
    if not text.strip():
        raise ClusterError(
            "The cluster file is empty. It needs source, [hosts.NAME] and [[links]]."
        )
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise ClusterError(
            f"The cluster file is not valid TOML: {cause}. "
            'Write text in straight quotes and numbers with a point, as in source = "camera".'
        ) from None


class _Table:
    """One table of the file, which knows where it is for its error messages."""

    def __init__(self, given: Any, where: str, allowed: Collection[str]) -> None:
        if not isinstance(given, dict):
            raise ClusterError(f"{where} must be a table with keys from: {', '.join(allowed)}.")
        self.where = where
        self.values = {key.strip().lower(): value for key, value in given.items()}
        if len(self.values) < len(given):
            raise ClusterError(f"{where} gives a key twice, in different case. Keep one.")
        for key in self.values:
            if key not in allowed:
                raise ClusterError(f"Unknown key '{key}' in {where}. {suggest(key, allowed)}")

    def number(self, key: str, default: float | None = None, least: float = SMALLEST) -> float:
        if key not in self.values and default is not None:
            return default
        value = self.values.get(key)
        if type(value) not in (int, float) or value is None or not least <= value <= LARGEST:
            wanted = "a positive number" if least else "zero or a positive number"
            found = "is missing" if value is None else f"cannot be {value!r}"
            raise ClusterError(f"'{key}' in {self.where} {found}. Give {wanted}, without quotes.")
        return float(value)

    def text(self, key: str) -> str | None:
        value = self.values.get(key)
        if value is not None and not isinstance(value, str):
            raise ClusterError(
                f"'{key}' in {self.where} cannot be {value!r}. Give a name in quotes."
            )
        return value


def _cluster(data: dict[str, Any]) -> Cluster:
    top = _Table(data, "the cluster file", ("format", "source", "sink", "hosts", "links"))
    if (version := top.number("format", FORMAT)) > FORMAT:
        raise ClusterError(f"Format {version:g} is newer than this latpred reads. Upgrade latpred.")
    tables, links = top.values.get("hosts"), top.values.get("links", [])
    if not tables or not isinstance(tables, dict):
        raise ClusterError("There are no hosts. Add a [hosts.NAME] table for each.")
    if not isinstance(links, list):
        raise ClusterError("Each link needs a table with double brackets: [[links]].")
    hosts = {name: _host(name, table) for name, table in tables.items()}
    names = {name.strip().casefold(): name for name in hosts}
    if len(names) < len(hosts):
        raise ClusterError("Two hosts have names that differ only in case. Rename one.")
    if (source := top.text("source")) is None:
        raise ClusterError(
            "'source' is missing. Put it on the first line: the host with the input."
        )
    routes: dict[tuple[str, str], Link] = {}
    for index, table in enumerate(links, 1):
        added = _link(table, f"link {index}", names)
        if routes.keys() & added.keys():
            raise ClusterError(f"Link {index} joins hosts that an earlier link joins. Keep one.")
        routes |= added
    sink = top.text("sink") or source
    return Cluster(
        hosts, routes, _host_name(source, "source", names), _host_name(sink, "sink", names)
    )


def _host_name(given: str, where: str, names: Mapping[str, str]) -> str:
    if given.strip().casefold() not in names:
        raise ClusterError(f"Unknown host '{given}' in {where}. {suggest(given, names.values())}")
    return names[given.strip().casefold()]


def _host(name: str, given: Any) -> Host:
    table = _Table(given, f"[hosts.{name}]", (*_TARGET_KEYS, "gflops", "memory_mb"))
    memory_bytes, device = table.number("memory_mb", math.inf) * 1e6, table.text("device")
    if "gflops" in table.values and not table.values.keys() & _TARGET_KEYS:
        return Host(table.number("gflops"), memory_bytes)
    if device is None or "gflops" in table.values:
        raise ClusterError(
            f"{table.where} needs either 'device' (with any of runtime, provider and threads) "
            "or 'gflops'. Give exactly one of the two."
        )
    runtime, provider = table.text("runtime"), table.text("provider")
    return Host(
        TargetQuery.parse(device, runtime, provider, table.values.get("threads")), memory_bytes
    )


def _link(given: Any, where: str, names: Mapping[str, str]) -> dict[tuple[str, str], Link]:
    table = _Table(
        given, where, ("between", "mbps", "up_mbps", "down_mbps", "preset", "latency_ms")
    )
    ends = table.values.get("between")
    if not (isinstance(ends, list) and len(ends) == 2 and all(isinstance(e, str) for e in ends)):
        raise ClusterError(f'{where} needs its two hosts, as in between = ["camera", "server"].')
    first, second = (_host_name(end, where, names) for end in ends)
    if first == second:
        raise ClusterError(f"{where} joins '{first}' to itself. Name two different hosts.")
    speed_keys = table.values.keys() - {"between", "latency_ms"}
    if speed_keys == {"preset"}:
        preset = (table.text("preset") or "").strip().lower()
        if preset not in PRESETS:
            raise ClusterError(f"Unknown preset '{preset}' in {where}. {suggest(preset, PRESETS)}")
        up, down = PRESETS[preset]
    elif speed_keys == {"mbps"}:
        up = down = table.number("mbps")
    elif speed_keys == {"up_mbps", "down_mbps"}:
        up, down = table.number("up_mbps"), table.number("down_mbps")
    else:
        raise ClusterError(f"{where} needs one speed: mbps, or up_mbps with down_mbps, or preset.")
    latency_ms = table.number("latency_ms", 0, least=0)
    return {(first, second): Link(up, latency_ms), (second, first): Link(down, latency_ms)}
