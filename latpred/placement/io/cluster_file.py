"""Reads a cluster file."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from latpred.addresses import checked_host, checked_port, split_address
from latpred.errors import ClusterError, LatpredError, suggest
from latpred.placement.cluster import PRESETS, Cluster, Host, preset_links
from latpred.placement.io.link_file import read_link
from latpred.placement.io.tables import LARGEST, HostNames, Table, read_toml
from latpred.placement.problem import Link
from latpred.profiles.methods import check_method
from latpred.profiles.target import TargetQuery

FORMAT = 1
_PROFILE_KEYS = ("device", "runtime", "provider", "threads", "method", "load")
_HOST_KEYS = (
    *(*_PROFILE_KEYS, "gflops", "times", "memory_mb", "power_mw", "cut_ms", "price_per_hour"),
    *("pin", "forbid", "worker", "address", "port", "samples", "machine", "cores"),
)
_SPEED_KEYS = ("mbps", "up_mbps", "down_mbps", "preset", "measured")
_LINK_KEYS = (
    *("between", "from", "to", *_SPEED_KEYS),
    *("latency_ms", "send_mw", "receive_mw", "price_per_gb"),
)


def read_cluster(path: Path, unmeasured: bool = False) -> Cluster:
    """`unmeasured` is for measuring the links: their files need not exist yet."""
    try:
        data = read_toml(path, "cluster", "source, [hosts.NAME] and [[links]]")
        return _cluster(data, path.parent, unmeasured)
    except LatpredError as error:
        raise ClusterError(f"{path}: {error}") from error


def _cluster(data: dict[str, Any], folder: Path, unmeasured: bool) -> Cluster:
    keys = ("format", "source", "sink", "server", "keep_input", "key_file", "hosts", "links")
    top = Table(data, "the cluster file", keys)
    top.check_format(FORMAT)
    tables, links = top.values.get("hosts"), top.values.get("links", [])
    if not tables or not isinstance(tables, dict):
        raise ClusterError("There are no hosts. Add a [hosts.NAME] table for each.")
    if not isinstance(links, list):
        raise ClusterError("Each link needs a table with double brackets: [[links]].")
    hosts = {name: _host(name, table, folder) for name, table in tables.items()}
    names = HostNames(hosts)
    server = (text := top.text("server")) and names.find(text, "server")
    if (given := top.text("source") or server) is None:
        raise ClusterError(
            "'source' is missing. Put it on the first line: the host with the input. For "
            "training, give 'server' there."
        )
    source, sink = names.find(given, "source"), names.find(top.text("sink") or given, "sink")
    routes: dict[tuple[str, str], Link] = {}
    prices: dict[tuple[str, str], float] = {}
    files: dict[Path, None] = {}
    for index, entry in enumerate(links, 1):
        table = Table(entry, f"link {index}", _LINK_KEYS)
        added = _links(table, names)
        if "measured" in table.values:
            files[file := folder / table.name("measured")] = None
            added = added if unmeasured else _as_measured(added, file, table)
        if routes.keys() & added.keys():
            raise ClusterError(f"Link {index} joins hosts that an earlier link joins. Keep one.")
        routes |= added
        if price := table.number("price_per_gb", 0, least=0):
            prices |= dict.fromkeys(added, price)
    key_file = folder / top.name("key_file") if "key_file" in top.values else None
    keeps_input = top.flag("keep_input")
    cluster = Cluster(
        hosts, routes, source, sink, keeps_input, prices, key_file, tuple(files), server
    )
    _check_reach(cluster)
    return cluster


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
    table = Table(given, f"[hosts.{name}]", _HOST_KEYS)
    sources = table.values.keys() & {"device", "gflops", "times"}
    if len(sources) != 1 or ("device" not in sources and table.values.keys() & _PROFILE_KEYS):
        raise ClusterError(
            f"{table.where} needs either 'device' (with any of {', '.join(_PROFILE_KEYS[1:])}), "
            "'gflops' or 'times'. Give exactly one of the three."
        )
    speed: TargetQuery | float | Path
    if "device" in sources:
        runtime, provider = table.text("runtime"), table.text("provider")
        threads = table.values.get("threads")
        speed = TargetQuery.parse(table.name("device"), runtime, provider, threads)
    else:
        speed = folder / table.name("times") if "times" in sources else table.number("gflops")
    if method := (table.text("method") or "").strip().lower():
        check_method(method)
    load = table.values.get("load")
    return Host(
        speed,
        table.number("memory_mb", math.inf) * 1e6,
        method or None,
        load if isinstance(load, str) else table.optional_number("load", least=0),
        table.optional_number("power_mw"),
        table.optional_number("cut_ms", least=0),
        table.number("price_per_hour", 0, least=0),
        table.names("pin"),
        table.names("forbid"),
        **_whereabouts(table),
        samples=math.ceil(table.number("samples", 0)) or None,
        machine=table.text("machine"),
        cores=table.optional_number("cores"),
    )


def _whereabouts(table: Table) -> dict[str, Any]:
    worker, address, port = table.text("worker"), table.text("address"), table.values.get("port")
    if worker is not None and (address, port) != (None, None):
        raise ClusterError(f"{table.where} has 'worker', so leave out 'address' and 'port'.")
    try:
        return {
            "worker": None if worker is None else split_address(worker),
            "address": None if address is None else checked_host(address),
            "port": None if port is None else checked_port(port),
        }
    except ValueError as error:
        raise ClusterError(f"{table.where}: {error}") from None


def _as_measured(
    links: dict[tuple[str, str], Link], file: Path, table: Table
) -> dict[tuple[str, str], Link]:
    measured = {route: read_link(file, *route) for route in links}
    return {
        route: replace(
            x,
            latency_ms=table.number("latency_ms", x.latency_ms, least=0),
            send_mw=links[route].send_mw,
            receive_mw=links[route].receive_mw,
        )
        for route, x in measured.items()
    }


def _links(table: Table, names: HostNames) -> dict[tuple[str, str], Link]:
    where, is_one_way = table.where, "between" not in table.values
    ends = [table.values.get(x) for x in ("from", "to")] if is_one_way else table.values["between"]
    is_pair = isinstance(ends, list) and len(ends) == 2 and all(isinstance(e, str) for e in ends)
    if not is_pair or (not is_one_way and table.values.keys() & {"from", "to"}):
        raise ClusterError(
            f'{where} needs its two hosts, as in between = ["camera", "server"], '
            "or else 'from' and 'to' for one direction."
        )
    first, second = (names.find(str(end), where) for end in ends)
    if first == second:
        raise ClusterError(f"{where} joins '{first}' to itself. Name two different hosts.")
    up, down = _speeds(table, is_one_way)
    latency_ms = table.number("latency_ms", 0, least=0)
    send_mw, receive_mw = (table.optional_number(key) for key in ("send_mw", "receive_mw"))
    if is_one_way:
        return {(first, second): Link(up.mbps, latency_ms, send_mw or up.send_mw, receive_mw)}
    return {
        (first, second): replace(up, latency_ms=latency_ms, send_mw=send_mw or up.send_mw),
        (second, first): Link(down.mbps, latency_ms, None, receive_mw or down.receive_mw),
    }


def _speeds(table: Table, is_one_way: bool) -> tuple[Link, Link]:
    keys = table.values.keys() & _SPEED_KEYS
    if keys == {"preset"}:
        if (preset := table.name("preset").strip().lower()) not in PRESETS:
            raise ClusterError(
                f"Unknown preset '{preset}' in {table.where}. {suggest(preset, PRESETS)}"
            )
        return preset_links(preset)
    if keys == {"measured"}:
        return Link(LARGEST), Link(LARGEST)  # until their file is read
    if keys == {"mbps"}:
        return Link(table.number("mbps")), Link(table.number("mbps"))
    if keys == {"up_mbps", "down_mbps"} and not is_one_way:
        return Link(table.number("up_mbps")), Link(table.number("down_mbps"))
    both_ways = "" if is_one_way else "or up_mbps with down_mbps, "
    raise ClusterError(f"{table.where} needs one speed: mbps, {both_ways}preset or measured.")
