"""Saves the stages as files, with a manifest that says how they join."""

import json
import re
from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from latpred.errors import UsageError
from latpred.files import read_versioned_json, write_atomically
from latpred.graph.structure import Tensor
from latpred.loading.models import Model
from latpred.pipeline.sample_sizes import encodings_of
from latpred.pipeline.stages.checking import check_stages
from latpred.pipeline.stages.encoded_stages import boundaries_of, with_boundaries
from latpred.pipeline.stages.splitting import Splitter, StagePart
from latpred.placement.io.plan_file import SavedPlan
from latpred.placement.plan import as_data
from latpred.placement.preprocessing import Preprocessing
from latpred.scratch import ScratchFolder

FORMAT = 1
MANIFEST = "manifest.json"
_MOST_BYTES = 100_000_000
_STAGE_FILE = r"stage-\d+-[\w-]*\.(onnx|tflite)"


@dataclass(frozen=True)
class StageFile:
    file: str  # relative to the folder
    host: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    size_bytes: int


@dataclass(frozen=True)
class Split:
    """The stages that `split` wrote, as `manifest.json` lists them.

    Args:
        model: The model's name.
        model_sha256: The hash of the unsplit model.
        inputs: The names of the model's inputs.
        outputs: The names of the model's outputs.
        stages: Each stage's file, host, inputs and outputs, in running order.
        tensors: The `shape` and `dtype` of each input, output and tensor between stages.
        warnings: What to know before using the stages.
        format: The version of the manifest's format.
        encodings: For each tensor that is not sent raw, the encoding's `name`, and the `tensors`
            that the stages pass in its place. An input has none: its sender encodes it.
    """

    model: str
    model_sha256: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    stages: tuple[StageFile, ...]
    tensors: Mapping[str, Mapping[str, Any]]
    warnings: tuple[str, ...]
    format: int = FORMAT
    encodings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """The manifest, as `latpred split --json` prints it."""
        return dict(as_data(self))


def split_model(loaded: Model, saved: SavedPlan, folder: Path) -> Split:
    """Cut the model as the plan says, and save the stages in the folder."""
    hosts = saved.hosts_of_layers(loaded.graph)
    runtimes = {host: x for host, x in (saved.runtimes or {}).items() if host in hosts.values()}
    with closing(Splitter(loaded, runtimes, saved.exit)) as splitter:
        stages = splitter.stages(saved.units.values(), hosts)
        ways = encodings_of(saved.encodings, splitter.file.graph, Preprocessing())
        boundaries = boundaries_of(splitter, stages, ways)
        crossing = {name: [x.name for x in found.crossing] for name, found in boundaries.items()}
        encodings = {
            name: {"name": way, "tensors": crossing.get(name, [])}
            for name, way in saved.encodings.items()
            if name in crossing or any(x.name == name for x in splitter.inputs)
        }
        stages = with_boundaries(stages, boundaries, splitter.outputs)
        return _save_stages(splitter, stages, folder, loaded, encodings)


def _save_stages(
    splitter: Splitter,
    stages: Sequence[StagePart],
    folder: Path,
    model: Model,
    encodings: Mapping[str, Mapping[str, Any]],
) -> Split:
    """An earlier split in the folder is replaced, once all the new stages are written."""
    earlier = _earlier_files(folder)
    names = [
        f"stage-{number}-{re.sub(r'[^A-Za-z0-9_-]+', '_', x.host)[:40]}{splitter.file.suffix}"
        for number, x in enumerate(stages, 1)
    ]
    if taken := next((x for x in names if x not in earlier and (folder / x).exists()), None):
        raise UsageError(f"{folder / taken} is not from a split. Give --out another folder.")
    files = []
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with ScratchFolder(folder) as scratch:
            drafts = [Path(scratch, name) for name in names]
            for stage, draft in zip(stages, drafts, strict=True):
                part = stage.part
                write_atomically(draft, data := b"".join(splitter.pieces(part)))
                files.append(
                    StageFile(draft.name, stage.host, part.inputs, part.outputs, len(data))
                )
            check_stages(splitter, [x.part for x in stages], drafts)
            split = replace(_described(splitter, stages, files, model), encodings=encodings)
            for draft in drafts:
                draft.replace(folder / draft.name)
        write_atomically(folder / MANIFEST, json.dumps(split.to_dict(), indent=1).encode())
        for name in earlier.difference(names):
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot write to {folder}: {error.strerror}. Give --out a writable folder."
        ) from error
    return split


def _described(
    splitter: Splitter, stages: Sequence[StagePart], files: list[StageFile], model: Model
) -> Split:
    inputs, outputs = tuple(x.name for x in splitter.inputs), tuple(splitter.outputs)
    named = (*inputs, *(name for file in files for name in file.outputs))
    tensors = ChainMap(splitter.file.tensors, *(x.part.added_tensors() for x in stages))
    types, warnings = {name: _type_of(tensors[name]) for name in named}, tuple(splitter.warnings)
    return Split(model.name, model.sha256(), inputs, outputs, tuple(files), types, warnings)


def _type_of(tensor: Tensor) -> dict[str, Any]:
    if tensor.container:
        return {"shape": (), "dtype": " of ".join((*tensor.container.nesting, tensor.dtype))}
    return {"shape": tensor.shape, "dtype": tensor.dtype}


def _earlier_files(folder: Path) -> set[str]:
    if not (folder / MANIFEST).exists():
        return set()
    try:
        stages = read_versioned_json(folder / MANIFEST, FORMAT, _MOST_BYTES, UsageError)["stages"]
        return {x["file"] for x in stages if re.fullmatch(_STAGE_FILE, x["file"], re.ASCII)}
    except (OSError, ValueError, LookupError, TypeError):
        raise UsageError(
            f"{folder / MANIFEST} is not from a split. Give --out another folder."
        ) from None
