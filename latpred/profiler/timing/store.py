"""Raw measurements in SQLite. Each is committed as it arrives, so a killed run loses only one."""

import json
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from latpred.device.runner import ExecutedKernel, Health, Visit
from latpred.errors import ProfileError, cause_of
from latpred.files import make_state_folder
from latpred.graph.serial import graph_from_data, graph_to_data
from latpred.graph.structure import Graph
from latpred.predictors.load import Load
from latpred.predictors.memory import MemoryUse
from latpred.profiles.platform import Platform

FORMAT = 1
FILE_NAME = "measurements.sqlite"
Unpacked = TypeVar("Unpacked")

_SCHEMA = f"""
BEGIN;
CREATE TABLE series (
    id INTEGER PRIMARY KEY, started REAL NOT NULL, runtime_version TEXT NOT NULL, cpu TEXT NOT NULL,
    awaits_fresh_profile INTEGER NOT NULL
);
CREATE TABLE subjects (
    id INTEGER PRIMARY KEY, series INTEGER NOT NULL REFERENCES series, role TEXT NOT NULL,
    name TEXT NOT NULL, graph BLOB, UNIQUE (series, role, name)
);
CREATE TABLE visits (
    id INTEGER PRIMARY KEY, subject INTEGER NOT NULL REFERENCES subjects, time REAL NOT NULL,
    samples BLOB, error TEXT
);
CREATE INDEX visits_by_subject ON visits (subject);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Role(StrEnum):
    """Why something was measured."""

    PROBE = "probe"  # evidence for fusion rules
    TRAINING = "training"  # a random network, timed kernel by kernel
    SUPPLEMENT = "supplement"  # a small network of kernels that the random ones lack
    DECODER = "decoder"  # a random language model, timed kernel by kernel
    VALIDATION = "check"  # a random network that no predictor learns from, timed whole
    REFERENCE = "reference"  # a reference network, while profiling or refreshing
    DRIFT = "drift"  # a reference network, between the models that are evaluated
    LOADED = "loaded"  # a generated network, timed whole with and without load
    MEMORY = "memory"  # a generated network, loaded and run by a fresh process
    HANDLING = "handling"  # an encoding or a message, as in a pipeline
    KERNEL = "kernel"  # one of the user's, timed by itself
    MODEL = "model"  # the user's own, which nothing learns from


@dataclass(frozen=True)
class VisitCount:
    name: str
    visits: int
    failures: int


@contextmanager
def open_store(
    folder: Path, platform: Platform, fresh: bool = False, clock: Callable[[], float] = time.time
) -> Iterator["Store"]:
    """The current series of a target's measurements. Hold the device's lock while it is open."""
    make_state_folder(folder)
    path = folder / FILE_NAME
    try:
        with closing(sqlite3.connect(path)) as database:
            _prepare(database, path)
            yield Store(database, platform, fresh, clock)
    except sqlite3.OperationalError as error:
        raise ProfileError(
            f"Cannot use the measurements in {path}: {error}. "
            "Check that the disk has free space and that the folder is writable."
        ) from error
    except sqlite3.DatabaseError as error:
        raise ProfileError(
            f"The measurements in {path} are damaged ({error}). "
            "Move that file away, then run the command again."
        ) from error


def _prepare(database: sqlite3.Connection, path: Path) -> None:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise ProfileError(
            f"The measurements in {path} have format {version}, which is newer than this "
            f"latpred reads ({FORMAT}). Upgrade latpred."
        )
    # The write-ahead log survives a kill without a disk flush, which would disturb the timing.
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = NORMAL")
    if version == 0:
        database.executescript(_SCHEMA)


def _pack(data: Any) -> bytes:
    return zlib.compress(json.dumps(data, separators=(",", ":")).encode())


def _unpack(blob: bytes, convert: Callable[[Any], Unpacked]) -> Unpacked:
    try:
        return convert(json.loads(zlib.decompress(blob)))
    except (zlib.error, ValueError, TypeError, LookupError) as error:
        raise sqlite3.DatabaseError(f"a row cannot be read: {cause_of(error)}") from error


def _pack_visit(visit: Visit) -> bytes:
    kernels = [list(vars(x).values())[: None if x.phase else -1] for x in visit.kernels]
    load = visit.load and visit.load.to_dict()
    data = {**vars(visit), "kernels": kernels, "health": vars(visit.health), "load": load}
    data["memory"] = visit.memory and vars(visit.memory)
    return _pack({key: value for key, value in data.items() if value is not None})


def _visit_from_data(data: Any) -> Visit:
    kernels = tuple(
        ExecutedKernel(tuple(layers), reads, writes, converts, tuple(samples), *phase)
        for layers, reads, writes, converts, samples, *phase in data["kernels"]
    )
    health = Health(**data.get("health", {}))
    load = Load(**data["load"]) if "load" in data else None
    optional = (
        data.get("power_mw"),
        load,
        data.get("mean_ms"),
        data.get("neighbours"),
        data.get("summarised"),
        MemoryUse(**data["memory"]) if "memory" in data else None,
    )
    return Visit(tuple(data["whole_ms"]), kernels, tuple(data["reference_ms"]), health, *optional)


class Store:
    def __init__(
        self,
        database: sqlite3.Connection,
        platform: Platform,
        fresh: bool,
        clock: Callable[[], float],
    ) -> None:
        self._database, self._clock = database, clock
        latest = database.execute(
            "SELECT id, awaits_fresh_profile FROM series WHERE runtime_version = ? AND cpu = ? "
            "ORDER BY id DESC LIMIT 1",
            astuple(platform),
        ).fetchone()
        # An interrupted --fresh run is resumed, not started over.
        if latest is not None and (latest[1] or not fresh):
            self._series = latest[0]
        else:
            with database:
                row = (clock(), *astuple(platform), fresh)
                added = database.execute("INSERT INTO series VALUES (NULL, ?, ?, ?, ?)", row)
            self._series = added.lastrowid

    def mark_profiled(self) -> None:
        with self._database:
            self._database.execute(
                "UPDATE series SET awaits_fresh_profile = 0 WHERE id = ?", (self._series,)
            )

    def record(
        self, role: Role, name: str, result: Visit | str, graph: Graph | None = None
    ) -> None:
        """Keep a visit, or the reason that it failed. The graph is kept from the first one."""
        subject = self._subject(role, name)
        samples, error = (None, result) if isinstance(result, str) else (_pack_visit(result), None)
        with self._database:
            if subject is None:
                row = (self._series, role, _storable(name), graph and _pack(graph_to_data(graph)))
                added = self._database.execute(
                    "INSERT INTO subjects VALUES (NULL, ?, ?, ?, ?)", row
                )
                subject = added.lastrowid
            self._database.execute(
                "INSERT INTO visits VALUES (NULL, ?, ?, ?, ?)",
                (subject, self._clock(), samples, error),
            )

    def tallies(self, role: Role) -> list[VisitCount]:
        """Everything measured in this role, oldest first."""
        rows = self._database.execute(
            "SELECT name, count(samples), count(error) FROM subjects "
            "JOIN visits ON subject = subjects.id WHERE series = ? AND role = ? "
            "GROUP BY subjects.id ORDER BY subjects.id",
            (self._series, role),
        )
        return [VisitCount(*row) for row in rows]

    def visits(self, role: Role, name: str) -> list[Visit]:
        return [visit for _, visit in self.timed_visits(role, name)]

    def timed_visits(self, role: Role, name: str, since: int = 0) -> list[tuple[float, Visit]]:
        """Those after the visit `since`, each with its end in seconds since 1970."""
        rows = self._database.execute(
            "SELECT time, samples FROM visits "
            "WHERE subject = ? AND id > ? AND samples IS NOT NULL ORDER BY id",
            (self._subject(role, name), since),
        )
        return [(seconds, _unpack(blob, _visit_from_data)) for seconds, blob in rows]

    def latest_visit(self) -> int:
        (number,) = self._database.execute("SELECT max(id) FROM visits").fetchone()
        return number or 0

    def graph(self, role: Role, name: str) -> Graph:
        (blob,) = self._database.execute(
            "SELECT graph FROM subjects WHERE id = ?", (self._subject(role, name),)
        ).fetchone()
        return _unpack(blob, graph_from_data)

    def _subject(self, role: Role, name: str) -> int | None:
        row = self._database.execute(
            "SELECT id FROM subjects WHERE series = ? AND role = ? AND name = ?",
            (self._series, role, _storable(name)),
        ).fetchone()
        return int(row[0]) if row else None


def _storable(name: str) -> str:
    """A file name need not be valid Unicode, but SQLite's text must."""
    return name.encode(errors="backslashreplace").decode()
