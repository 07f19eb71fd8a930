"""Checks stages with this machine's runtime: that they load, and that they match the whole."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from latpred.agent.runtimes import Runtime, open_runtime
from latpred.agent.worker.encodings import decode, encode
from latpred.agent.worker.tensors import stand_in
from latpred.device.agent_process import hello_for
from latpred.errors import DeviceError, ModelError, quoting
from latpred.formats.stage_parts import Part, can_cross
from latpred.graph.structure import STRING, Graph, Tensor
from latpred.pipeline.stages.splitting import Splitter
from latpred.profiles.target import RUNTIMES, Target
from latpred.scratch import ScratchFolder
from latpred.tensor_encodings import Encoding

Values = Mapping[str, Any]
# Tolerances, as shares of an output's largest value.
_ROUNDING = 1e-3
# A runtime may compute in single precision throughout, and a cut then rounds where it did not.
_HALF_ROUNDING = {"float16": 1e-2, "bfloat16": 5e-2}
# One step of a quantised value may round the other way, and spread. Quantised weights count too:
# a runtime may quantise the activations for them, in a kernel that a cut keeps it from using.
_QUANTISED_ROUNDING = 5e-2
_ENCODING_LOSS = {"float16": 1e-2, "int8": 1e-1}
_LEAST_AGREEMENT = 0.98
_LESS_LOSS = {  # the likeliest cause first
    "jpeg": "--input-encoding uint8",
    "int8": "--encoding float16",
    "uint8": "--input-encoding raw",
    "float16": "--encoding raw",
}


@dataclass(frozen=True)
class Verification:
    frames: int
    difference: float  # the largest, as a share of the largest value of its output
    tolerance: float
    passed: bool
    top1_agreement: float | None = None  # the share of frames with the same class, in a classifier
    encodings: tuple[str, ...] = ()  # whose loss the tolerance allows for


def difference_of(found: Any, expected: Any) -> float:
    """1 where the shapes, the keys, any strings or the places without a number differ."""
    if isinstance(expected, dict):
        if not isinstance(found, dict) or found.keys() != expected.keys():
            return 1.0
        found, expected = (np.array([x[key] for key in expected]) for x in (found, expected))
    elif isinstance(expected, list):
        if not isinstance(found, list) or len(found) != len(expected):
            return 1.0
        return max(map(difference_of, found, expected), default=0.0)
    found, expected = np.asarray(found), np.asarray(expected)
    if not {found.dtype.kind, expected.dtype.kind}.isdisjoint("OSU"):
        return float(found.tolist() != expected.tolist())
    is_number = np.isfinite(expected)
    if found.shape != expected.shape or not np.array_equal(is_number, np.isfinite(found)):
        return 1.0
    wide = np.result_type(expected.dtype, float)
    found, expected = found[is_number].astype(wide), expected[is_number].astype(wide)
    return float(abs(found - expected).max(initial=0) / max(abs(expected).max(initial=0), 1e-30))


def tolerance_of(graph: Graph) -> float:
    """The difference that rounding explains, for the narrowest type that the model computes in."""
    weights = (tensor for x in (*graph.layers, *graph.folded) for tensor in x.weights)
    types = {tensor.dtype for tensor in (*graph.producers, *weights)} - {"bool"}
    if any(Tensor("", (), dtype).size_bytes == 1 for dtype in types):
        return _QUANTISED_ROUNDING
    return max((_HALF_ROUNDING.get(x.dtype, _ROUNDING) for x in graph.producers), default=_ROUNDING)


def verify(
    splitter: Splitter,
    runtime: str,
    pairs: Sequence[tuple[Values, Values]],
    encodings: Mapping[str, Encoding] | None = None,
) -> Verification:
    """Compare with the unsplit model, which runs here.

    No number bounds what a JPEG does to a model. So the model also runs on the input as it
    arrived: the pipeline must match that, and the input's own loss widens the stated tolerance.
    """
    encodings, frames = encodings or {}, [inputs for inputs, _ in pairs]
    found = [outputs for _, outputs in pairs]
    lossy = {x.name: encodings[x.name] for x in splitter.inputs if x.name in encodings}
    arrived = [
        {**frame, **{name: _crossed(frame[name], way) for name, way in lossy.items()}}
        for frame in frames
        if lossy
    ]
    results = _unsplit(splitter, runtime, [*frames, *arrived])
    expected, from_arrived = results[: len(frames)], results[-len(frames) :]
    losses = (_ENCODING_LOSS.get(way["name"], 0) for way in encodings.values())
    allowed = max([tolerance_of(splitter.file.graph), *losses])
    differences = list(map(_frame_difference, found, expected))
    tolerance = allowed + max(map(_frame_difference, from_arrived, expected), default=0)
    # After a new plan, some frames may have arrived as they were.
    passed = all(
        min(x) <= allowed
        for x in zip(differences, map(_frame_difference, found, from_arrived), strict=True)
    )
    names = tuple(sorted({way["name"] for way in encodings.values()}))
    return Verification(
        len(pairs),
        max(differences, default=0.0),
        tolerance,
        passed,
        _top1_agreement(found, expected),
        names,
    )


def failure_of(check: Verification) -> str:
    """What to tell the user of a check that has not passed."""
    found = (
        f"The outputs differ from the unsplit model's by {check.difference:.2g} of their largest "
        "value"
    )
    if check.encodings:
        return (
            f"{found}, which is more than {' and '.join(check.encodings)} should cost. "
            "Allow less loss with --encoding, or verify a raw plan to look for another cause."
        )
    saturation = (
        " If the model has 8-bit weights and runs on an x86 CPU without VNNI, its sums may "
        "saturate: quantise it with 7-bit weights, as reduce_range=True does."
    )
    return (
        f"{found}, and rounding explains {check.tolerance:g}. Check that the model draws no random "
        "numbers, and that all hosts compute with the same precision."
    ) + saturation * (check.tolerance == _QUANTISED_ROUNDING)


def agreement_warnings(check: Verification | None) -> list[str]:
    """A run may pass, and still give other classes than the model would."""
    if not check or not check.encodings or check.top1_agreement is None:
        return []
    remedy = next(flag for name, flag in _LESS_LOSS.items() if name in check.encodings)
    warning = (
        f"With {' and '.join(check.encodings)}, the best class changed in "
        f"{1 - check.top1_agreement:.0%} of the {check.frames} frames that were compared. If that "
        f"is too many, plan with {remedy}."
    )
    return [warning] * (check.top1_agreement < _LEAST_AGREEMENT)


def _crossed(value: Any, encoding: Encoding) -> Any:
    return decode(encode(value, encoding), encoding, value.shape, value.dtype.name)


def _unsplit(splitter: Splitter, runtime: str, frames: Sequence[Values]) -> list[Values]:
    graph, session, results = splitter.file.graph, None, list[Values]()
    with ScratchFolder() as scratch:
        for inputs in frames:
            feeds = {x.name: inputs[x.name] if x.value is None else x.value for x in graph.inputs}
            try:
                session = session or local_runtime(splitter, Path(scratch), runtime).load(
                    splitter.whole(), feeds, False
                )
                session.feed(feeds)
                session.run()
            except Exception as error:  # each runtime has its own types of error
                message = (
                    "--verify cannot run the unsplit model here. Install the hosts' runtime on "
                    "this machine, or leave out --verify."
                )
                raise DeviceError(quoting(message, "The runtime", error)) from error
            outputs = dict(zip(splitter.file.outputs, session.outputs(), strict=True))
            results.append({name: outputs[name] for name in splitter.outputs})
    return results


def _frame_difference(found: Values, expected: Values) -> float:
    return max(difference_of(x, expected[name]) for name, x in found.items())


def _top1_agreement(found: Sequence[Values], expected: Sequence[Values]) -> float | None:
    """None unless every output is a row of scores, or a batch of rows."""
    same = []
    for ours, theirs in zip(found, expected, strict=True):
        for name, scores in theirs.items():
            if not _holds_scores(scores) or np.shape(ours[name]) != scores.shape:
                return None
            classes = np.squeeze(scores).shape[-1]
            labels = (np.reshape(x, (-1, classes)).argmax(1) for x in (ours[name], scores))
            same += np.equal(*labels).tolist()
    return sum(same) / len(same) if same else None


def _holds_scores(value: Any) -> bool:
    if not isinstance(value, np.ndarray) or not (value.dtype.kind == "f" or value.itemsize == 1):
        return False
    row = value.shape[1:] if value.ndim > 1 else value.shape
    return value.size > 0 and sum(size > 1 for size in row) == 1


def check_stages(splitter: Splitter, parts: Sequence[Part], files: Sequence[Path]) -> None:
    """Refuse a stage that does not load where the whole model does.

    The hosts may have an operator or a runtime that this machine lacks, so that is only a warning.
    """
    for number, (part, file) in enumerate(zip(parts, files, strict=True), 1):
        tensors = ChainMap(splitter.file.tensors, part.added_tensors())
        inputs = [tensors[name] for name in part.inputs]
        if (cause := _load_failure(splitter, file, inputs)) is None:
            continue
        if _load_failure(splitter, splitter.whole(), splitter.file.graph.inputs):
            splitter.warnings.append(
                "Try the stages on their hosts: the whole model does not load here, so they "
                "could not be checked."
            )
            return
        message = (
            f"Pin the layers on both sides of stage {number}'s cuts to one host, and plan again. "
            "That stage would not load, so nothing was written."
        )
        raise ModelError(quoting(message, "The runtime", cause))


def _load_failure(
    splitter: Splitter, model: Path | bytes, inputs: Sequence[Tensor]
) -> Exception | None:
    feeds = {x.name: stand_in(x.shape, x.dtype if can_cross(x) else STRING) for x in inputs}
    with ScratchFolder() as scratch:
        try:
            local_runtime(splitter, Path(scratch)).load(model, feeds, False)
        except Exception as error:  # each runtime has its own types of error
            return error
    return None


def local_runtime(splitter: Splitter, scratch: Path, wanted: str | None = None) -> Runtime:
    """The wanted one if this machine has it, or else the usual one for the stages' format."""
    if wanted:
        with suppress(ImportError):
            return open_runtime(hello_for(Target("local", wanted)), scratch)
    usual = next(filter(splitter.reads, RUNTIMES))
    return open_runtime(hello_for(Target("local", usual)), scratch)
