"""`suggest`: a folder of the models whose times would teach most, and a CSV file to fill in."""

import csv
import io
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latpred.device.embedding import with_random_weights
from latpred.errors import UsageError, cause_of
from latpred.files import decode_text, read_within, write_atomically
from latpred.formats.table import FORMATS, Format
from latpred.loading.models import Model, load_model
from latpred.lowering.rewriting import as_original
from latpred.profiler.networks.small_models import USUAL_MODELS, small_models
from latpred.profiles.calibration_fit import fingerprint_of
from latpred.profiles.known_latencies import MAX_CSV_BYTES
from latpred.profiles.suggesting import worth_timing
from latpred.profiles.target import RUNTIMES, Target, TargetQuery
from latpred.profiles.times_profiling import starts_for
from latpred.profiles.what_if import Precision, in_precision

TIMES_FILE = "times.csv"
_HEADER = ("model", "latency_ms")


@dataclass(frozen=True)
class Suggestion:
    """The models to time, the most useful first."""

    models: tuple[Path, ...]
    csv: Path  # to fill in
    command: str  # which then makes the profile
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        paths = {"models": list(map(str, self.models)), "csv": str(self.csv)}
        return {**paths, "command": self.command, "warnings": list(self.warnings)}


def suggest_models(
    folder: Path,
    count: int,
    query: TargetQuery,
    like: str | None,
    among: Sequence[Model] | None,
    precision: Precision,
) -> Suggestion:
    """The user's own files, `among` which it chooses, stay where they are."""
    times = folder / TIMES_FILE
    _check_blank(times)
    own_format = next(filter(None, (x.format for x in among or ())), None)
    starts = starts_for(query, like, own_format)
    runtime = starts[0].profile.record.target.runtime if like else query.runtime
    wanted = RUNTIMES[runtime or Target(query.device).runtime].format
    if among is None:
        small = [Model(name, graph) for name, graph in small_models().items()]
        candidates = [in_precision(x, precision, wanted) for x in small]
        usual = [in_precision(load_model(x), precision, wanted) for x in USUAL_MODELS]
    else:
        candidates = usual = list({fingerprint_of(x): x for x in reversed(among)}.values())[::-1]
    chosen = worth_timing(candidates, usual, starts, count)
    files: dict[Path, bytes] = {}
    paths = []
    for model in chosen:
        if among is not None and Path(model.name).expanduser().is_file():
            paths.append(Path(model.name).expanduser().absolute())
            continue
        stem = re.sub(r"[^\w.]+", "-", model.name.removeprefix("zoo:"))[:100]
        stem += "-int8" * (precision == "int8")
        path = folder / f"{stem}{FORMATS[wanted].suffixes[0]}"
        path = path.with_stem(f"{stem}-{len(paths) + 1}") if path in files else path
        files[path] = _file_of(model, wanted)
        paths.append(path)
    _save(folder, files, [x.name if x in files else str(x) for x in paths])
    flags = {"--from-times": str(times), "--runtime": query.runtime, "--like": like}
    words = [word for flag, value in flags.items() if value for word in (flag, value)]
    few = f"There are only {len(chosen)} different models to choose from, so all are listed."
    return Suggestion(
        tuple(paths),
        times,
        f"latpred profile --device NAME {shlex.join(words)}",
        (few,) * (len(chosen) < count),
    )


def _check_blank(times: Path) -> None:
    """Only a file as `_save` leaves it may go: anything else is the user's work."""
    try:
        text = decode_text(read_within(times, MAX_CSV_BYTES)) if times.exists() else ""
        rows = [[cell for cell in row if cell.strip()] for row in csv.reader(io.StringIO(text))]
    except (OSError, ValueError, csv.Error):
        rows = [["unreadable"]]
    if rows and (tuple(rows[0]) != _HEADER or any(len(row) > 1 for row in rows[1:])):
        raise UsageError(
            f"Choose another folder with --out, or move {times} away: it has been filled in, and "
            "would be lost. Nothing was written."
        )


def _file_of(model: Model, wanted: Format) -> bytes:
    """One file, with random weights inside."""
    write = FORMATS[wanted].write
    assert write is not None
    return with_random_weights(write(as_original(model.as_staged().in_format(wanted).graph)))


def _save(folder: Path, files: dict[Path, bytes], names: Sequence[str]) -> None:
    """The CSV file comes last, so it never lists a model that is missing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        taken = [
            path for path, data in files.items() if path.exists() and path.read_bytes() != data
        ]
    except OSError as error:
        raise UsageError(
            f"Choose another folder with --out. {folder} cannot be used: {cause_of(error)}."
        ) from error
    if taken:
        raise UsageError(
            f"Choose another folder with --out, or move {taken[0]} away: it is another model, and "
            "would be lost. Nothing was written."
        )
    for path, data in files.items():
        write_atomically(path, data)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([_HEADER, *((name, "") for name in names)])
    write_atomically(folder / TIMES_FILE, text.getvalue().encode(errors="backslashreplace"))
