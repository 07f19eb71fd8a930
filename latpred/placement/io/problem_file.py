"""Reads and writes a problem as JSON."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import (
    Field,
    TypeAdapter,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from latpred.errors import ClusterError, LatpredError, cause_of, suggest
from latpred.files import decode_text, read_within, write_atomically
from latpred.graph.assembler import MAX_LAYERS
from latpred.placement.io.tables import (
    LARGEST,
    Entries,
    HostNames,
    Name,
    Names,
    NonNegative,
    Positive,
    Table,
    Text,
    expecting,
    readable_up_to,
)
from latpred.placement.machines import MachineShare
from latpred.placement.problem import Encoded, Encodings, Link, Problem, Unit
from latpred.tensor_encodings import ENCODINGS, INPUT_ENCODINGS

FORMAT = 1
MAX_BYTES = 100_000_000
_MOST_SIZE = 1e18
_MOST_SUGGESTED = 2000

# Whole numbers stay whole, so that a problem is written back as it was read.
_Size = Annotated[
    Annotated[int, Field(ge=0, le=int(_MOST_SIZE))]
    | Annotated[float, Field(ge=0, le=_MOST_SIZE, allow_inf_nan=False)],
    expecting(f"Give zero or a positive number up to {_MOST_SIZE:g}, without quotes."),
]
_Factor = Annotated[
    float, Field(ge=1, le=1000), expecting("Give a number from 1 to 1000, without quotes.")
]
_BY_NAME = expecting("Give a table of numbers by name.")
_PLAIN_TIMES = TypeAdapter(
    dict[str, Annotated[float, Field(ge=0, le=LARGEST)]],
    config={"strict": True, "defer_build": True},
)


def _plainly(value: Any, explaining: ValidatorFunctionWrapHandler) -> Any:
    """A problem may have a million times, so only a table with a mistake takes the slow way."""
    try:
        return _PLAIN_TIMES.validate_python(value)
    except ValidationError:
        return explaining(value)


_Times = Annotated[dict[str, NonNegative], _BY_NAME, WrapValidator(_plainly)]


class _ProblemTable(Table):
    format: Annotated[Positive, readable_up_to(FORMAT)] = FORMAT
    hosts: Entries
    links: Annotated[list[Any], expecting("Give a list of objects.")] = Field(default_factory=list)
    units: Entries
    tensors: Annotated[dict[str, _Size], _BY_NAME]
    outputs: Names = Field(default_factory=list)
    source: Name
    sink: Text = ""
    encodings: Annotated[list[Any], expecting("Give a list of objects.")] = Field(
        default_factory=list
    )
    name: Any = None  # these three are remarks
    description: Any = None
    comment: Any = None


class _ProblemHostTable(Table):
    name: Name
    memory_bytes: _Size = math.inf
    power_mw: _Size | None = None
    cut_ms: _Size | None = None
    shared_slowdown: _Factor | None = None
    machine: Name | None = None
    cores: Positive = 1
    threads: Positive = 1
    neighbours: _Factor = 1
    end_rooms_bytes: Annotated[
        list[_Size] | None, Field(min_length=4, max_length=4), expecting("Give four sizes.")
    ] = None


class _ProblemLinkTable(Table):
    sender: Name = Field(alias="from")
    receiver: Name = Field(alias="to")
    mbps: Positive
    latency_ms: NonNegative = 0
    latency_ms_per_mb: NonNegative = 0
    send_mw: NonNegative | None = None
    receive_mw: NonNegative | None = None
    send_ms: NonNegative | None = None
    send_ms_per_mb: NonNegative | None = None
    receive_ms: NonNegative | None = None
    receive_ms_per_mb: NonNegative | None = None


class _UnitTable(Table):
    name: Name
    ms: _Times
    inputs: Names = Field(default_factory=list)
    outputs: Names = Field(default_factory=list)
    weight_bytes: _Size = 0
    shared_weights: Annotated[dict[str, _Size], _BY_NAME] = Field(default_factory=dict)
    layers: Names = Field(default_factory=list)


class _EncodingTable(Table):
    tensor: Name
    name: Name
    size_bytes: _Size
    encode_ms: _Times = Field(default_factory=dict)
    decode_ms: _Times = Field(default_factory=dict)


def read_problem(path: Path) -> Problem:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a file")
        text = decode_text(read_within(path, MAX_BYTES))
        return problem_from_data(json.loads(text, object_pairs_hook=_without_repeats))
    except OSError as error:
        cause = f"Cannot open the problem file: {error.strerror}. Check the path."
    except (ValueError, RecursionError) as error:
        cause = (
            f"This is not a problem in JSON: {cause_of(error)}. --save-problem writes an example."
        )
    except LatpredError as error:
        cause = str(error)
    raise ClusterError(f"{path}: {cause}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ClusterError(f"The key '{key}' is given twice in one table. Keep one.")
    return table


def problem_from_data(data: Any) -> Problem:
    """Check a problem's data."""
    top = _ProblemTable.read(data, "the problem")
    hosts = [_ProblemHostTable.read(x, f"host {index}") for index, x in enumerate(top.hosts, 1)]
    names = HostNames(host.name for host in hosts)
    if len(top.units) > MAX_LAYERS:
        raise ClusterError(f"There are more than {MAX_LAYERS} units. Merge some.")
    exact = {host.name for host in hosts}
    units = tuple(_unit(entry, index, names, exact) for index, entry in enumerate(top.units, 1))
    sizes = cast(dict[str, int], top.tensors)
    _check_flow(units, sizes, top.outputs)
    return Problem(
        memory_bytes={host.name: float(host.memory_bytes) for host in hosts},
        links=dict(_links(top.links, names)),
        units=units,
        tensors=sizes,
        outputs=tuple(top.outputs),
        source=names.find(top.source, "source"),
        sink=names.find(top.sink or top.source, "sink"),
        power_mw={x.name: float(x.power_mw) for x in hosts if x.power_mw is not None},
        cut_ms={x.name: float(x.cut_ms) for x in hosts if x.cut_ms is not None},
        encodings=_encodings(top, units, names),
        shared_slowdown={x.name: x.shared_slowdown for x in hosts if x.shared_slowdown},
        end_rooms={
            x.name: tuple(min(room, x.memory_bytes) for room in x.end_rooms_bytes)
            for x in hosts
            if x.end_rooms_bytes
        },
        machines={
            x.name: MachineShare(x.machine.strip().casefold(), x.cores, x.threads, x.neighbours)
            for x in hosts
            if x.machine
        },
    )


def _encodings(top: _ProblemTable, units: Sequence[Unit], names: HostNames) -> Encodings:
    made, outputs = {x for unit in units for x in unit.outputs}, set(top.outputs)
    found: dict[str, dict[str, Encoded]] = {}
    for index, entry in enumerate(top.encodings, 1):
        table = _EncodingTable.read(entry, where := f"encoding {index}")
        tensor, name = table.tensor, table.name.strip().lower()
        known = (ENCODINGS if tensor in made else INPUT_ENCODINGS)[1:]
        if tensor not in top.tensors:
            raise ClusterError(f"The tensor '{tensor}' in {where} is not in 'tensors'. Add it.")
        if tensor in outputs:
            raise ClusterError(f"The output '{tensor}' is never encoded. Remove {where}.")
        if name not in known:
            raise ClusterError(f"'{tensor}' cannot be sent as '{name}'. Give {' or '.join(known)}.")
        if name in found.setdefault(tensor, {}):
            raise ClusterError(f"'{tensor}' has the encoding {name} twice. Keep one.")
        times = table.encode_ms, table.decode_ms
        by_host = ({names.find(host, where): ms for host, ms in x.items()} for x in times)
        found[tensor][name] = Encoded(cast(int, table.size_bytes), *by_host)
    return found


def _links(entries: Sequence[Any], names: HostNames) -> Iterator[tuple[tuple[str, str], Link]]:
    seen = set()
    for index, entry in enumerate(entries, 1):
        table = _ProblemLinkTable.read(entry, where := f"link {index}")
        sender, receiver = names.find(table.sender, where), names.find(table.receiver, where)
        if sender == receiver or (sender, receiver) in seen:
            raise ClusterError(
                f"Link {index}, from '{sender}' to '{receiver}', leads back to its own host or "
                "repeats another. Remove it."
            )
        seen.add((sender, receiver))
        yield (sender, receiver), Link(**table.model_dump(exclude={"sender", "receiver"}))


def _unit(entry: Any, index: int, names: HostNames, exact: set[str]) -> Unit:
    name = entry.get("name") if isinstance(entry, dict) else None
    table = _UnitTable.read(entry, where := f"unit '{name}'" if name else f"unit {index}")
    return Unit(
        table.name,
        table.ms
        if exact.issuperset(table.ms)
        else {names.find(x, where): ms for x, ms in table.ms.items()},
        tuple(table.inputs),
        tuple(table.outputs),
        cast(dict[str, int], {f"\0{table.name}": table.weight_bytes, **table.shared_weights}),
        tuple(table.layers),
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
                shared_slowdown=problem.shared_slowdown.get(host),
                end_rooms_bytes=list(problem.end_rooms.get(host, ())),
                **(vars(problem.machines[host]) if host in problem.machines else {}),
            )
            for host, memory in problem.memory_bytes.items()
        ],
        "links": [
            {
                "from": a,
                "to": b,
                **given(**vars(x) | {"latency_ms_per_mb": x.latency_ms_per_mb or None}),
            }
            for (a, b), x in problem.links.items()
        ],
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
        **given(
            encodings=[
                {"tensor": tensor, "name": name, **given(**vars(way))}
                for tensor, ways in problem.encodings.items()
                for name, way in ways.items()
            ]
        ),
    }


def write_problem(problem: Problem, path: Path) -> None:
    write_atomically(path, json.dumps(problem_to_data(problem), indent=1).encode())
