"""Reads and writes a problem as JSON."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from latpred.errors import ClusterError, LatpredError, suggest
from latpred.files import decode_text, read_within, write_atomically
from latpred.graph.assembler import MAX_LAYERS
from latpred.placement.io.tables import HostNames, Table, checked_number
from latpred.placement.problem import HANDLING_KEYS, Link, Problem, Unit

FORMAT = 1
MAX_BYTES = 100_000_000
_MOST_SIZE = 1e18
_KEYS = ("format", "hosts", "links", "units", "tensors", "outputs", "source", "sink")
_REMARKS = ("name", "description", "comment")
_HOST_KEYS = ("name", "memory_bytes", "power_mw", "cut_ms")
_LINK_OPTIONS = ("send_mw", "receive_mw", *HANDLING_KEYS)
_LINK_KEYS = ("from", "to", "mbps", "latency_ms", *_LINK_OPTIONS)
_UNIT_KEYS = ("name", "ms", "inputs", "outputs", "weight_bytes", "shared_weights", "layers")
_MOST_SUGGESTED = 2000


def read_problem(path: Path) -> Problem:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a file")
        text = decode_text(read_within(path, MAX_BYTES))
        return problem_from_data(json.loads(text, object_pairs_hook=_without_repeats))
    except OSError as error:
        cause = f"Cannot open the problem file: {error.strerror}. Check the path."
    except (ValueError, RecursionError) as error:
        why = "it is nested too deeply" if isinstance(error, RecursionError) else error
        cause = f"This is not a problem in JSON: {why}. --save-problem writes an example."
    except LatpredError as error:
        cause = str(error)
    raise ClusterError(f"{path}: {cause}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    seen: dict[str, Any] = {}
    for key, value in pairs:
        if key in seen:
            raise ClusterError(f"The key '{key}' is given twice in one table. Keep one.")
        seen[key] = value
    return seen


def problem_from_data(data: Any) -> Problem:
    top = Table(data, "the problem", (*_KEYS, *_REMARKS))
    top.check_format(FORMAT)
    hosts = [Table(x, f"host {i}", _HOST_KEYS) for i, x in enumerate(top.items("hosts", True), 1)]
    names = HostNames(host.name("name") for host in hosts)
    sizes = _figures(top, "tensors", _MOST_SIZE)
    entries = top.items("units", required=True)
    if len(entries) > MAX_LAYERS:
        raise ClusterError(f"There are more than {MAX_LAYERS} units. Merge some.")
    units = tuple(_unit(entry, index, names) for index, entry in enumerate(entries, 1))
    _check_flow(units, sizes, top.names("outputs"))

    def by_host(key: str) -> dict[str, float]:
        given = (host for host in hosts if host.values.get(key) is not None)
        where = f"'{key}' of host '{{}}'"
        return {
            x.name("name"): checked_number(
                x.values[key], where.format(x.name("name")), 0, _MOST_SIZE
            )
            for x in given
        }

    source = names.find(top.name("source"), "source")
    return Problem(
        memory_bytes={host.name("name"): math.inf for host in hosts} | by_host("memory_bytes"),
        links=dict(_links(top.items("links"), names)),
        units=units,
        tensors=sizes,
        outputs=top.names("outputs"),
        source=source,
        sink=names.find(top.text("sink") or source, "sink"),
        power_mw=by_host("power_mw"),
        cut_ms=by_host("cut_ms"),
    )


def _figures(table: Table, key: str, most: float) -> dict[str, Any]:
    given = table.values.get(key)
    if not isinstance(given, dict):
        raise ClusterError(f"'{key}' in {table.where} must be a table of numbers by name.")
    for name, value in given.items():
        checked_number(value, f"'{name}' in '{key}' of {table.where}", 0, most)
    return given


def _links(entries: Sequence[Any], names: HostNames) -> Iterator[tuple[tuple[str, str], Link]]:
    seen = set()
    for index, entry in enumerate(entries, 1):
        table = Table(entry, f"link {index}", _LINK_KEYS)
        sender, receiver = (names.find(table.name(end), table.where) for end in ("from", "to"))
        if sender == receiver or (sender, receiver) in seen:
            raise ClusterError(
                f"Link {index}, from '{sender}' to '{receiver}', leads back to its own host or "
                "repeats another. Remove it."
            )
        seen.add((sender, receiver))
        options = {key: table.optional_number(key, least=0) for key in _LINK_OPTIONS}
        delay_ms = table.number("latency_ms", 0, least=0)
        yield (sender, receiver), Link(table.number("mbps"), delay_ms, **options)


def _unit(entry: Any, index: int, names: HostNames) -> Unit:
    table = Table(entry, f"unit {index}", _UNIT_KEYS)
    name = table.name("name")
    table.where = f"unit '{name}'"
    ms = {names.find(x, table.where): time for x, time in _figures(table, "ms", 1e12).items()}
    own = table.values.get("weight_bytes", 0)
    checked_number(own, f"'weight_bytes' in {table.where}", 0, _MOST_SIZE)
    shared = (
        _figures(table, "shared_weights", _MOST_SIZE) if "shared_weights" in table.values else {}
    )
    weights = {f"\0{name}": own, **shared}
    return Unit(
        name, ms, table.names("inputs"), table.names("outputs"), weights, table.names("layers")
    )


def _check_flow(units: Sequence[Unit], sizes: Mapping[str, int], outputs: Sequence[str]) -> None:
    place, makers = dict[str, int](), {}
    for index, unit in enumerate(units):
        if place.setdefault(unit.name, index) != index:
            raise ClusterError(f"Two units are named '{unit.name}'. Rename one.")
        for tensor in unit.outputs:
            if tensor in makers:
                raise ClusterError(f"The tensor '{tensor}' is made twice. Rename one of them.")
            makers[tensor] = unit.name
    needs = [(f"unit '{unit.name}'", unit.inputs) for unit in units]
    for where, tensors in (*needs, ("outputs", outputs)):
        for tensor in (tensor for tensor in tensors if tensor not in sizes):
            hint = suggest(tensor, sizes) if len(sizes) <= _MOST_SUGGESTED else ""
            raise ClusterError(
                f"The tensor '{tensor}' in {where} has no size in 'tensors'. Add it. {hint[:200]}"
            )
    before = {unit.name: [makers[t] for t in unit.inputs if t in makers] for unit in units}
    for name, maker in ((x, y) for x in before for y in before[x] if place[y] >= place[x]):
        try:
            TopologicalSorter(before).prepare()
        except CycleError as error:
            cycle = " -> ".join(error.args[1][:8])
            raise ClusterError(f"The units form a cycle: {cycle}. Break it.") from None
        raise ClusterError(f"Unit '{name}' reads from '{maker}', which comes later. Reorder them.")


def problem_to_data(problem: Problem) -> dict[str, Any]:
    def given(**values: Any) -> dict[str, Any]:
        return {
            key: value for key, value in values.items() if value not in (None, math.inf, {}, [])
        }

    first_user: dict[str, str] = {}
    pairs = ((name, unit.name) for unit in problem.units for name in unit.weights)
    shared = {name for name, unit in pairs if first_user.setdefault(name, unit) != unit}
    return {
        "format": FORMAT,
        "hosts": [
            given(
                name=host,
                memory_bytes=memory,
                power_mw=problem.power_mw.get(host),
                cut_ms=problem.cut_ms.get(host),
            )
            for host, memory in problem.memory_bytes.items()
        ],
        "links": [{"from": a, "to": b, **given(**vars(x))} for (a, b), x in problem.links.items()],
        "units": [
            {
                "name": unit.name,
                "ms": dict(unit.ms),
                "inputs": list(unit.inputs),
                "outputs": list(unit.outputs),
                "weight_bytes": sum(n for name, n in unit.weights.items() if name not in shared),
                **given(
                    shared_weights={x: n for x, n in unit.weights.items() if x in shared},
                    layers=list(unit.layers),
                ),
            }
            for unit in problem.units
        ],
        "tensors": dict(problem.tensors),
        "outputs": list(problem.outputs),
        "source": problem.source,
        "sink": problem.sink,
    }


def write_problem(problem: Problem, path: Path) -> None:
    write_atomically(path, json.dumps(problem_to_data(problem), indent=1).encode())
