"""How large each tensor is in each encoding, from a few of the user's own frames."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from latpred.agent.worker.encodings import encode
from latpred.errors import UsageError
from latpred.formats.stage_parts import Part
from latpred.graph.structure import Array, Dialect, Graph
from latpred.loading.models import Model
from latpred.pipeline.frames.inputs import read_frames
from latpred.pipeline.stages.checking import local_runtime
from latpred.pipeline.stages.splitting import Splitter
from latpred.placement.preprocessing import Preprocessing
from latpred.scratch import ScratchFolder
from latpred.tensor_encodings import (
    CHANNELS_LAST,
    ENCODINGS,
    INPUT_ENCODINGS,
    Encoding,
    can_encode,
    picture_of,
)

_INPUT_FRAMES, _RUN_FRAMES = 8, 3
_MOST_SECONDS = 10
_STEP_BYTES = 50_000_000  # of the weights and activations that are loaded together
_MOST_BYTES = 1_000_000_000  # of all weights, or of a layer's tensors in all frames


@dataclass(frozen=True)
class SampleSizes:
    encoded_bytes: dict[tuple[str, str], int] = field(default_factory=dict)  # by tensor, encoding
    warnings: tuple[str, ...] = ()


def encodings_of(
    names: Mapping[str, str], graph: Graph, preprocessing: Preprocessing
) -> dict[str, Encoding]:
    """A plan's encodings, with what a worker needs to know of each tensor."""
    shapes, found = {x.name: x.shape for x in graph.inputs}, {}
    for tensor, name in names.items():
        encoding = found[tensor] = Encoding(name=name)
        if name in INPUT_ENCODINGS and (picture := picture_of(shapes.get(tensor, ()))):
            with suppress(UsageError):  # the reader of images says so, if any are given
                encoding["mean"], encoding["std"] = preprocessing.mean_and_std(picture.channels)
        elif graph.dialect == Dialect.LITERT:
            encoding["layout"] = CHANNELS_LAST
    return found


def sample_sizes(
    model: Model,
    paths: Sequence[object],
    preprocessing: Preprocessing,
    encoding: str = "int8",
) -> SampleSizes:
    """The input's sizes, and where `encoding` allows 8 bits, those of the activations."""
    if not paths:
        return SampleSizes()
    graph = model.as_staged().graph
    inputs = [x for x in graph.inputs if not x.constant]
    count = min(_INPUT_FRAMES, _MOST_BYTES // 4 // max(sum(x.size_bytes for x in inputs), 1) + 1)
    stored: list[Any] = [x for x in paths if not _is_pipe(x)]  # frames may stand among the paths
    frames = list(islice(read_frames(stored, inputs, preprocessing), count))
    if not frames:
        return SampleSizes({}, ("No sample could be read, so the encoded sizes are estimates.",))
    sizes = _sizes(frames, (*INPUT_ENCODINGS[1:], *ENCODINGS[1:]), graph, preprocessing)
    if encoding != "int8":  # no other size depends on the values
        return SampleSizes(sizes)
    cause, deadline = None, time.monotonic() + _MOST_SECONDS
    try:
        for made in _activations(model, frames[:_RUN_FRAMES]):
            if time.monotonic() > deadline:
                cause = f"the samples took over {_MOST_SECONDS} s here"
                break
            sizes |= _sizes(made, [encoding], graph, preprocessing)
    except MemoryError:
        cause = "the model is too large to try on the samples"
    except Exception:  # each runtime has its own types of error
        cause = "the model does not run on this machine"
    warning = f"Some sizes of 8-bit activations are estimates, because {cause}."
    return SampleSizes(sizes, (warning,) if cause else ())


def _is_pipe(item: object) -> bool:
    """Reading one would use its frames up."""
    return isinstance(item, Path) and item.exists() and not (item.is_file() or item.is_dir())


def _sizes(
    frames: Sequence[Mapping[str, Array]],
    names: Sequence[str],
    graph: Graph,
    preprocessing: Preprocessing,
) -> dict[tuple[str, str], int]:
    sizes = {}
    for name in names:
        for tensor, way in encodings_of(
            dict.fromkeys(frames[0], name), graph, preprocessing
        ).items():
            first = frames[0][tensor]
            if hasattr(first, "dtype") and can_encode(name, first.shape, first.dtype.name):
                total = sum(len(encode(frame[tensor], way)) for frame in frames)
                sizes[tensor, name] = round(total / len(frames))
    return sizes


def _activations(
    model: Model, frames: Sequence[Mapping[str, Array]]
) -> Iterator[list[dict[str, Array]]]:
    """Those of each frame, for a few layers at a time, so that few are in memory."""
    graph = model.graph
    weights = {tensor for layer in graph.layers for tensor in layer.weights}
    largest = max((x.size_bytes for x in graph.producers), default=0)
    if max(sum(x.size_bytes for x in weights), 2 * len(frames) * largest) > _MOST_BYTES:
        raise MemoryError
    known = [dict(frame) for frame in frames]
    with (
        closing(Splitter(model, {})) as splitter,
        ScratchFolder() as scratch,
    ):
        runtime, parts = local_runtime(splitter, Path(scratch)), _steps(splitter, graph)
        for index, part in enumerate(parts):
            feeds = [{name: frame[name] for name in part.inputs} for frame in known]
            session, made = runtime.load(b"".join(splitter.pieces(part)), feeds[0], False), []
            for feed in feeds:
                session.feed(feed)
                session.run()
                made.append(dict(zip(part.outputs, session.outputs(), strict=True)))
            yield made
            needed = {name for later in parts[index + 1 :] for name in later.inputs}
            known = [
                {name: x for name, x in (old | new).items() if name in needed}
                for old, new in zip(known, made, strict=True)
            ]


def _steps(splitter: Splitter, graph: Graph) -> list[Part]:
    """Small stages, which give every tensor that could cross in 8 bits."""
    steps, total = {}, 0
    for layer in graph.layers:
        steps[layer.name] = str(total // _STEP_BYTES)
        total += sum(x.size_bytes for x in (*layer.weights, *layer.outputs))
    file, parts = splitter.file, []
    for stage in splitter.stages(([name] for name in steps), steps):
        made = {x: file.tensors[x] for i in stage.part.steps for x in file.steps[i].writes}
        wanted = (
            name
            for name, x in made.items()
            if not (x.constant or x.container) and can_encode("int8", x.shape, x.dtype)
        )
        outputs = tuple(dict.fromkeys((*stage.part.outputs, *wanted)))
        parts.append(replace(stage.part, outputs=outputs))
    return parts
