"""Reads a cluster file."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from latpred.addresses import checked_host, checked_port, split_address
from latpred.errors import ClusterError, LatpredError, suggest
from latpred.placement.cluster import PRESETS, Cluster, Host, preset_links
from latpred.placement.io.link_file import read_link
from latpred.placement.io.tables import (
    LARGEST,
    Flag,
    HostNames,
    Name,
    Names,
    NonNegative,
    Positive,
    Table,
    Text,
    expecting,
    read_toml,
    readable_up_to,
)
from latpred.placement.preprocessing import Preprocessing, preprocessing_of
from latpred.placement.problem import Link
from latpred.profiles.methods import check_method
from latpred.profiles.target import TargetQuery

FORMAT = 1
_PROFILE_KEYS = ("device", "runtime", "provider", "threads", "method", "load", "peak_memory_mb")
_SPEED_KEYS = ("mbps", "up_mbps", "down_mbps", "preset", "measured")
_TWO_HOSTS = (
    """Give its two hosts, as in between = ["camera", "server"], or else 'from' and 'to'."""
)


class _ClusterTable(Table):
    format: Annotated[Positive, readable_up_to(FORMAT)] = FORMAT
    source: Text | None = None
    sink: Text | None = None
    server: Text | None = None
    keep_input: Flag = False
    key_file: Name | None = None
    images: Any = None
    hosts: Annotated[
        dict[str, Any], Field(min_length=1), expecting("Add a [hosts.NAME] table for each host.")
    ]
    links: Annotated[
        list[Any], expecting("Each link needs a table with double brackets: [[links]].")
    ] = Field(default_factory=list)


class _ImagesTable(Table):
    """These are checked as their flags are."""

    resize: Any = None
    channels: Any = None
    normalize: Any = None
    mean: Any = None
    std: Any = None


class _HostTable(Table):
    device: Name | None = None
    runtime: Text | None = None
    provider: Text | None = None
    threads: Any = None  # this and the port are checked as their flags are
    method: Text = ""
    load: Annotated[
        str | NonNegative | None,
        expecting('Give zero or a positive number, or text such as "50%" or "live".'),
    ] = None
    gflops: Positive | None = None
    times: Name | None = None
    memory_mb: Positive = math.inf
    peak_memory_mb: Positive = math.inf
    power_mw: Positive | None = None
    cut_ms: NonNegative | None = None
    price_per_hour: NonNegative = 0
    pin: Names = Field(default_factory=list)
    forbid: Names = Field(default_factory=list)
    worker: Text | None = None
    address: Text | None = None
    port: Any = None
    samples: Positive = 0
    machine: Text | None = None
    cores: Positive | None = None


class _LinkTable(Table):
    between: (
        Annotated[list[str], Field(min_length=2, max_length=2), expecting(_TWO_HOSTS)] | None
    ) = None
    sender: Text | None = Field(None, alias="from")
    receiver: Text | None = Field(None, alias="to")
    mbps: Positive = 0
    up_mbps: Positive = 0
    down_mbps: Positive = 0
    preset: Name = ""
    measured: Name = ""
    latency_ms: NonNegative | None = None
    send_mw: Positive | None = None
    receive_mw: Positive | None = None
    price_per_gb: NonNegative = 0


def read_cluster(path: Path, unmeasured: bool = False) -> Cluster:
    """Read and check a cluster file."""
    try:
        data = read_toml(path, "cluster", "source, [hosts.NAME] and [[links]]")
        return _cluster(data, path.parent, unmeasured)
    except LatpredError as error:
        raise ClusterError(f"{path}: {error}") from error


def _cluster(data: dict[str, Any], folder: Path, unmeasured: bool) -> Cluster:
    top = _ClusterTable.read(data, "the cluster file")
    hosts = {name: _host(name, table, folder) for name, table in top.hosts.items()}
    names = HostNames(hosts)
    server = top.server and names.find(top.server, "server")
    if (given := top.source or server) is None:
        raise ClusterError(
            "'source' is missing. Put it on the first line: the host with the input. For "
            "training, give 'server' there."
        )
    source, sink = names.find(given, "source"), names.find(top.sink or given, "sink")
    routes: dict[tuple[str, str], Link] = {}
    prices: dict[tuple[str, str], float] = {}
    files: dict[Path, None] = {}
    for index, entry in enumerate(top.links, 1):
        table = _LinkTable.read(entry, where := f"link {index}")
        added = _links(table, where, names)
        if table.measured:
            files[file := folder / table.measured] = None
            added = added if unmeasured else _as_measured(added, file, table)
        if routes.keys() & added.keys():
            raise ClusterError(f"Link {index} joins hosts that an earlier link joins. Keep one.")
        routes |= added
        if table.price_per_gb:
            prices |= dict.fromkeys(added, table.price_per_gb)
    key_file = folder / top.key_file if top.key_file else None
    cluster = Cluster(
        hosts, routes, source, sink, top.keep_input, prices, key_file, tuple(files), server
    )
    _check_reach(cluster)
    return replace(cluster, preprocessing=_preprocessing(top.images))


def _preprocessing(given: Any) -> Preprocessing:
    table = _ImagesTable.read({} if given is None else given, "[images]")
    return preprocessing_of(**dict(table), naming="'{}' in [images]")


def _check_reach(cluster: Cluster) -> None:
    """Another camera may only send, so either direction of a link will do."""
    reached = {cluster.source}
    while (
        more := {x for ends in cluster.links if reached.intersection(ends) for x in ends} - reached
    ):
        reached |= more
    for host in cluster.hosts:
        if host not in reached:
            raise ClusterError(
                f"No link joins '{cluster.source}' and '{host}', even through other hosts. "
                "Add a [[links]] table, or remove the host."
            )


def _host(name: str, given: Any, folder: Path) -> Host:
    table = _HostTable.read(given, where := f"[hosts.{name}]")
    sources = table.model_fields_set & {"device", "gflops", "times"}
    if len(sources) != 1 or (
        not table.device and table.model_fields_set.intersection(_PROFILE_KEYS)
    ):
        raise ClusterError(
            f"{where} needs either 'device' (with any of {', '.join(_PROFILE_KEYS[1:])}), "
            "'gflops' or 'times'. Give exactly one of the three."
        )
    speed: TargetQuery | float | Path
    if table.device:
        speed = TargetQuery.parse(table.device, table.runtime, table.provider, table.threads)
    else:
        speed = table.gflops or folder / str(table.times)
    if method := table.method.strip().lower():
        check_method(method)
    if table.worker is not None and (table.address, table.port) != (None, None):
        raise ClusterError(f"{where} has 'worker', so leave out 'address' and 'port'.")
    try:
        worker = None if table.worker is None else split_address(table.worker)
        address = None if table.address is None else checked_host(table.address)
        port = None if table.port is None else checked_port(table.port)
    except ValueError as error:
        raise ClusterError(f"{where}: {error}") from None
    return Host(
        speed,
        memory_bytes=table.memory_mb * 1e6,
        method=method or None,
        load=table.load,
        power_mw=table.power_mw,
        cut_ms=table.cut_ms,
        price_per_hour=table.price_per_hour,
        pinned=tuple(table.pin),
        forbidden=tuple(table.forbid),
        worker=worker,
        address=address,
        port=port,
        samples=math.ceil(table.samples) or None,
        machine=table.machine,
        cores=table.cores,
        peak_memory_bytes=table.peak_memory_mb * 1e6,
    )


def _as_measured(
    links: dict[tuple[str, str], Link], file: Path, table: _LinkTable
) -> dict[tuple[str, str], Link]:
    measured = {route: read_link(file, *route) for route in links}
    return {
        route: replace(
            x,
            latency_ms=x.latency_ms if table.latency_ms is None else table.latency_ms,
            send_mw=links[route].send_mw,
            receive_mw=links[route].receive_mw,
        )
        for route, x in measured.items()
    }


def _links(table: _LinkTable, where: str, names: HostNames) -> dict[tuple[str, str], Link]:
    is_one_way = table.between is None
    ends = [x for x in (*(table.between or ()), table.sender, table.receiver) if x is not None]
    if len(ends) != 2:
        raise ClusterError(f"{where} has {len(ends)} host(s). {_TWO_HOSTS}")
    first, second = (names.find(end, where) for end in ends)
    if first == second:
        raise ClusterError(f"{where} joins '{first}' to itself. Name two different hosts.")
    up, down = _speeds(table, where, is_one_way)
    latency_ms = up.latency_ms if table.latency_ms is None else table.latency_ms
    send_mw, receive_mw = table.send_mw, table.receive_mw
    if is_one_way:
        return {(first, second): Link(up.mbps, latency_ms, send_mw or up.send_mw, receive_mw)}
    return {
        (first, second): replace(up, latency_ms=latency_ms, send_mw=send_mw or up.send_mw),
        (second, first): Link(down.mbps, latency_ms, None, receive_mw or down.receive_mw),
    }


def _speeds(table: _LinkTable, where: str, is_one_way: bool) -> tuple[Link, Link]:
    keys = table.model_fields_set.intersection(_SPEED_KEYS)
    if keys == {"preset"}:
        if (preset := table.preset.strip().lower()) not in PRESETS:
            raise ClusterError(f"Unknown preset '{preset}' in {where}. {suggest(preset, PRESETS)}")
        return preset_links(preset)
    if keys == {"measured"}:
        return Link(LARGEST), Link(LARGEST)  # until their file is read
    if keys == {"mbps"}:
        return Link(table.mbps), Link(table.mbps)
    if keys == {"up_mbps", "down_mbps"} and not is_one_way:
        return Link(table.up_mbps), Link(table.down_mbps)
    both_ways = "" if is_one_way else "or up_mbps with down_mbps, "
    raise ClusterError(f"{where} needs one speed: mbps, {both_ways}preset or measured.")
