"""Puts a plan's encodings into its stages, for files that run without latpred."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from latpred.agent.worker.encodings import encode
from latpred.formats.boundaries import EncodedBoundary, boundary_of
from latpred.pipeline.frames.arrays import random_frame
from latpred.pipeline.stages.checking import local_runtime
from latpred.pipeline.stages.splitting import Splitter, StagePart
from latpred.scratch import ScratchFolder
from latpred.tensor_encodings import ENCODINGS, Encoding, can_encode


def boundaries_of(
    splitter: Splitter, stages: Sequence[StagePart], encodings: Mapping[str, Encoding]
) -> dict[str, EncodedBoundary]:
    """Of the encoded tensors that pass from a stage to one on another host."""
    file, made_on = splitter.file, {name: x.host for x in stages for name in x.part.outputs}
    sent = {name for x in stages for name in x.part.inputs if made_on.get(name, x.host) != x.host}
    wanted = {
        name: way
        for name, way in encodings.items()
        if name in sent
        and way["name"] in ENCODINGS
        and can_encode(way["name"], file.tensors[name].shape, file.tensors[name].dtype)
    }
    if wanted and file.why_no_boundaries:
        splitter.warnings.append(f"The stages pass raw tensors: {file.why_no_boundaries}")
        return {}
    spoilt = _spoilt(splitter, stages, wanted) if wanted else ()
    splitter.warnings += [
        f"'{name}' stays raw: it holds whole numbers or a mask, which encoding would spoil."
        for name in spoilt
    ]
    return {
        name: boundary_of(file, name, way["name"], way.get("layout"))
        for name, way in wanted.items()
        if name not in spoilt
    }


def with_boundaries(
    stages: Sequence[StagePart], boundaries: Mapping[str, EncodedBoundary], outputs: Collection[str]
) -> list[StagePart]:
    """A tensor also stays an output for the stages of its own host, which lose nothing."""
    made_on, encoded = {name: x.host for x in stages for name in x.part.outputs}, []
    for stage in stages:
        part = stage.part
        kept = {*outputs, *(name for x in stages if x.host == stage.host for name in x.part.inputs)}
        received = [x for x in part.inputs if x in boundaries and made_on[x] != stage.host]
        sent = [x for x in part.outputs if x in boundaries]
        part = replace(
            part,
            inputs=(
                *(x for x in part.inputs if x not in received),
                *_crossing(received, boundaries),
            ),
            outputs=(
                *(x for x in part.outputs if x not in sent or x in kept),
                *_crossing(sent, boundaries),
            ),
            before=tuple(x for name in received for x in boundaries[name].decoding),
            after=tuple(x for name in sent for x in boundaries[name].encoding),
        )
        encoded.append(StagePart(stage.host, part))
    return encoded


def _crossing(names: Sequence[str], boundaries: Mapping[str, EncodedBoundary]) -> list[str]:
    return [tensor.name for name in names for tensor in boundaries[name].crossing]


def _spoilt(
    splitter: Splitter, stages: Sequence[StagePart], encodings: Mapping[str, Encoding]
) -> list[str]:
    """Those that a worker would send raw. A file cannot choose, so one random frame decides."""
    values = random_frame(splitter.inputs, 0)
    # A stage that does not run is reported when the files are checked.
    with ScratchFolder() as scratch, suppress(Exception):
        runtime = local_runtime(splitter, Path(scratch))
        for part in (x.part for x in stages):
            if encodings.keys() <= values.keys():
                break
            feeds = {name: values[name] for name in part.inputs}
            session = runtime.load(b"".join(splitter.pieces(part)), feeds, False)
            session.run()
            values |= zip(part.outputs, session.outputs(), strict=True)
    return [
        name
        for name, way in encodings.items()
        if name in values
        and can_encode(way["name"], values[name].shape, values[name].dtype.name)
        and len(encode(values[name], way)) == values[name].nbytes
    ]
