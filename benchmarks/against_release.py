"""Predicts every shared model from the release's profiles, with this checkout and with the release.

Each version runs in a process of its own, and the two take turns. Every value that the release
gave must be the same, but for rounding. New keys are allowed, and new warnings are listed apart.
An interval's top may be higher where a kernel was not measured. A model with a type of kernel that
the release got wrong may differ, and is listed with that cause.

With --candidates, it compares their rates on two searches instead, building included.
"""

import argparse
import gc
import json
import lzma
import math
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

RELEASE = "a10ab19"
CHECKOUT = Path(__file__).resolve().parents[1]
SHARED_MODELS = CHECKOUT.parent / "shared" / "models"
METHODS = ("kernel", "layer", "lookup", "flops-bytes", "flops")
MAX_RATIO = 1.05  # of CPU time: two copies of one version differed by 4% on a busy machine
LEAST_SEARCH_RATIO = 5
_RELEASED = "released-"  # before the name of a profile that both versions read
_SPACES = {"MobileNets": "examples/search.py", "cells": "benchmarks/cells.py"}
_SEARCHES = [
    *(
        (space, "predict_each", prefix + device)
        for space in _SPACES
        for prefix in (_RELEASED, "")
        for device in ("amd-epyc", "pi4")
    ),
    *(("MobileNets", x, f"{_RELEASED}amd-epyc") for x in ("predict_many", "predict")),
]
_TURN = 250  # candidates
_MOST_CORRECTION = 0.02
_DECODER_KERNEL = "com.microsoft:GroupQueryAttention"
_CORRECTED = {
    "GatherND.elements": "it was priced as a gather of whole rows",
    "Slice.elements": "it was priced as a slice without steps",
    "Pad.reflect": "it was priced with other kinds of padding",
    "tflite:NOT_EQUAL": "LiteRT was taken to have an IsNaN of its own",
    _DECODER_KERNEL: "a decoder's shapes and work were guessed",
}

_TOKENS = {"sequence_length": 16, "past_sequence_length": 16, "total_sequence_length": 32}
_LANGUAGE = {"shapes": {**_TOKENS, "kv_cache_dim": 64}}
_FREE_DIMENSIONS: dict[str, dict[str, Any]] = {
    "ppocr_det.onnx": {"shapes": {"image": [1, 3, 640, 640]}},
    "silero_vad.onnx": {
        "shapes": {"input": [1, 576], "state": [2, 1, 128]},
        "values": {"sr": 16000},
    },
    "smollm2_135m.fp32.onnx": _LANGUAGE,
    "smollm2_135m.int4.onnx": _LANGUAGE,
    "yunet_dynamic.onnx": {"shapes": {"input": [1, 3, 320, 320]}},
}


@dataclass(frozen=True)
class Version:
    """A process that has imported one version of latpred."""

    process: "subprocess.Popen[str]"

    def ask(self, request: dict[str, Any] | None) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            sys.exit(f"A version stopped at {request}.")
        return json.loads(line)


@dataclass
class Findings:
    cases: int = 0
    widened: int = 0
    differences: list[str] = field(default_factory=list)
    corrections: list[str] = field(default_factory=list)
    wordings: Counter[tuple[str, str]] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)

    def add(self, case: str, old: dict[str, Any], new: dict[str, Any]) -> None:
        self.cases += 1
        if "error" in old and "error" in new:
            self.refused[old["message"]] += 1
        elif "error" in old or "error" in new:
            outcomes = (x.get("message", "a prediction") for x in (old, new))
            self.differences.append(f"{case}: {' -> '.join(outcomes)}")
            return
        if "error" not in old:
            new = self._less_allowed_changes(old, new)
        if found := list(self._compare(old, new, "")):
            more = f" (and {len(found) - 1} more)" if len(found) > 1 else ""
            types = {kernel["type"] for kernel in new.get("kernels", ())}
            causes = [f". {name}: {why}" for name, why in _CORRECTED.items() if name in types]
            is_corrected = causes and (_DECODER_KERNEL in types or _is_slight(old, new))
            listed = self.corrections if is_corrected else self.differences
            listed.append(f"{case}: {found[0]}{more}{''.join(causes)}")

    def _less_allowed_changes(self, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        (_, before_ms), (low_ms, high_ms) = old["interval_ms"], new["interval_ms"]
        has_estimates = any(kernel["estimated"] for kernel in new["kernels"])
        if has_estimates and high_ms > before_ms:
            self.widened += 1
            new = new | {"interval_ms": [low_ms, before_ms]}
        # Several warnings may have become one, but a model that had any still has one.
        counts = len(old["warnings"]), len(new["warnings"])
        if counts[0] != counts[1] and counts[1]:
            self.wordings[" ".join(old["warnings"]), " ".join(new["warnings"])] += 1
            new = new | {"warnings": old["warnings"]}
        return new

    def _compare(self, old: Any, new: Any, path: str) -> Iterator[str]:
        if isinstance(old, dict) and isinstance(new, dict):
            for key, value in old.items():
                yield from self._compare(value, new.get(key, "missing"), f"{path}.{key}")
        elif isinstance(old, list) and isinstance(new, list):
            if len(old) != len(new):
                yield f"{path} has {len(old)} -> {len(new)} items"
                return
            for place, pair in enumerate(zip(old, new, strict=True)):
                yield from self._compare(pair[0], pair[1], f"{path}[{place}]")
        elif old != new and path.startswith((".warnings[", ".message")):
            self.wordings[old, new] += 1
        elif old != new and not (type(old) is type(new) is float and math.isclose(old, new)):
            yield f"{path} {old!r} -> {new!r}"


def _is_slight(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Outside decoders, the corrected kernels are a small part of a model's time."""
    return math.isclose(old["latency_ms"], new["latency_ms"], rel_tol=_MOST_CORRECTION)


def search(space: str, function: str, device: str, first: int, end: int) -> float:
    """Builds and predicts the candidates with these seeds, and adds up their times."""
    import latpred

    graphs = map(_builder(space), range(first, end))
    if function == "predict":
        return sum(latpred.predict(graph, device).latency_ms for graph in graphs)
    return float(sum(x.latency_ms for x in getattr(latpred, function)(graphs, device)))


@cache
def _builder(space: str) -> Any:
    return runpy.run_path(str(CHECKOUT / _SPACES[space]))["build"]


def serve(root: Path) -> None:
    """Answers each line of stdin: a prediction, a search, or null for the release's targets."""
    import latpred

    if Path(latpred.__file__).resolve().parents[1] != root.resolve():
        sys.exit(f"Imported {latpred.__file__}, which is not in {root}.")
    for line in sys.stdin:
        if (request := json.loads(line)) is None:
            targets = [
                {
                    "device": x.name,
                    "runtime": x.runtime,
                    "provider": x.provider,
                    "threads": x.threads,
                }
                for x in latpred.devices()
                if x.name.startswith(_RELEASED)
            ]
            print(json.dumps(targets), flush=True)
            continue
        gc.collect()  # or one prediction would pay for the garbage of another
        start = time.process_time()
        try:
            is_search = "function" in request
            result = search(**request) if is_search else latpred.predict(**request).to_dict()
        except Exception as error:  # a crash is a difference too, and must not hide the others
            result = {"error": type(error).__name__, "message": str(error)}
        print(json.dumps({"result": result, "cpu_s": time.process_time() - start}), flush=True)


@contextmanager
def started(root: Path, folder: Path) -> Iterator[Version]:
    environment = os.environ | {
        "PYTHONPATH": str(root),
        "LATPRED_HOME": str(folder / "home"),
        "OPENBLAS_NUM_THREADS": "1",  # idle threads spin, which would count as CPU time
    }
    command = [sys.executable, "-P", __file__, "--serve", str(root)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:
        yield Version(process)


def unpack_release(folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def _release_and_checkout(folder: Path) -> tuple[Path, Path]:
    """The release's shipped profiles become a user's own, since the checkout ships others."""
    release = unpack_release(folder / "release")
    for device in ("amd-epyc", "pi4"):
        own = folder / "home" / "profiles" / f"{_RELEASED}{device}"
        shutil.copytree(release / "profiles" / device, own)
    return release, CHECKOUT


def model_files(folder: Path, patterns: list[str]) -> Iterator[Path]:
    """One at a time, since all the inflated skeletons would take a gigabyte."""
    for group in ("skeletons", "third-party", "language"):
        for source in sorted((SHARED_MODELS / group).iterdir()):
            if patterns and not any(pattern in source.name for pattern in patterns):
                continue
            if group == "third-party":
                yield source
                continue
            path = folder / source.stem
            if group == "skeletons":
                inflate = [sys.executable, SHARED_MODELS / "inflate.py", folder, source]
                subprocess.run(list(map(str, inflate)), check=True)
            else:
                path.write_bytes(lzma.decompress(source.read_bytes()))
            yield path
            path.unlink()


def in_turns(versions: list[Version], request: dict[str, Any], rounds: int) -> list[Any]:
    """Each version's fastest answer. They take turns at going first."""
    answers: list[list[Any]] = [[], []]
    for number in range(rounds):
        for side in (1, 0) if number % 2 else (0, 1):
            answers[side].append(versions[side].ask(request))
    return [min(own, key=lambda answer: answer["cpu_s"]) for own in answers]


def show(findings: Findings) -> None:
    for (old, new), count in findings.wordings.most_common():
        print(f"Reworded, {count} times:\n  - {old}\n  + {new}")
    for message, count in findings.refused.items():
        print(f"Refused by both, {count} times: {message}")
    for correction in findings.corrections:
        print(f"Corrected {correction}")
    for difference in findings.differences:
        print(f"DIFFERENT {difference}")
    print(f"{findings.widened} intervals reach higher, for kernels that were not measured")
    corrected = len(findings.corrections)
    predicted = findings.cases - findings.refused.total()
    equal = predicted - corrected - len(findings.differences)
    print(f"{equal} of {predicted} predictions equal those of {RELEASE}; {corrected} are corrected")


def is_no_slower(cpu_s: dict[str, list[float]]) -> bool:
    old, new = (sum(pair[side] for pair in cpu_s.values()) for side in (0, 1))
    ratios = {name: pair[1] / pair[0] for name, pair in cpu_s.items()}
    worst = max(ratios, key=ratios.__getitem__)
    print(f"CPU time: {new:.2f} s against the release's {old:.2f} s, a ratio of {new / old:.3f}")
    print(f"The worst file's ratio: {ratios[worst]:.3f}, for {worst}")
    return new / old <= MAX_RATIO


def compare(patterns: list[str], methods: tuple[str, ...], rounds: int) -> bool:
    findings, cpu_s = Findings(), dict[str, list[float]]()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        roots = _release_and_checkout(folder)
        versions = [stack.enter_context(started(root, folder)) for root in roots]
        targets = versions[0].ask(None)
        for path in model_files(folder, patterns):
            print(path.name, file=sys.stderr)
            totals = cpu_s.setdefault(path.name, [0.0, 0.0])
            for target in targets:
                for method in methods:
                    request = {"model": str(path), "method": method, **target}
                    request |= _FREE_DIMENSIONS.get(path.name, {})
                    old, new = in_turns(versions, request, rounds if method == "kernel" else 1)
                    case = f"{path.name} on {target['device']}, {target['runtime']}, {method}"
                    findings.add(case, old["result"], new["result"])
                    if method == "kernel":
                        totals[:] = totals[0] + old["cpu_s"], totals[1] + new["cpu_s"]
    if not findings.cases:
        sys.exit(f"No file's name contains any of {patterns}.")
    show(findings)
    return is_no_slower(cpu_s) and not findings.differences


def compare_searches(count: int) -> None:
    """Each search starts in new processes, so it pays for filling its caches."""
    with tempfile.TemporaryDirectory() as name:
        roots = _release_and_checkout(Path(name))
        for space, function, device in _SEARCHES:
            with started(roots[0], Path(name)) as old, started(roots[1], Path(name)) as new:
                request = {"space": space, "function": function, "device": device}
                in_turns([old, new], request | {"first": -1, "end": 0}, 1)  # loads the profile
                turns = [
                    in_turns([old, new], request | {"first": x, "end": min(x + _TURN, count)}, 1)
                    for x in range(0, count, _TURN)
                ]
            if failed := [x["result"] for turn in turns for x in turn if type(x["result"]) is dict]:
                sys.exit(f"A search failed: {failed[0]}")
            totals_ms = [sum(turn[side]["result"] for turn in turns) for side in (0, 1)]
            if device.startswith(_RELEASED) and not math.isclose(*totals_ms):
                sys.exit(f"The predictions for {space} on {device} differ: {totals_ms} ms in all.")
            before, now = (count / sum(turn[side]["cpu_s"] for turn in turns) for side in (0, 1))
            last = turns[-1][0]["cpu_s"] / turns[-1][1]["cpu_s"]
            ratio = now / before
            print(
                f"{space}, {function} on {device}: {now:.0f} a second against {before:.0f}, "
                f"{ratio:.1f} times, and {last:.1f} in the last turn (target: at least "
                f"{LEAST_SEARCH_RATIO}) {'met' if ratio >= LEAST_SEARCH_RATIO else 'MISSED'}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="only files with one of these in their name")
    parser.add_argument("--quick", action="store_true", help="the default method, in two rounds")
    parser.add_argument("--candidates", type=int, metavar="N", help="only searches, each of N")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve)
    elif arguments.candidates:
        compare_searches(arguments.candidates)
    elif not SHARED_MODELS.is_dir():
        sys.exit(f"This needs the evaluation models in {SHARED_MODELS}.")
    elif not compare(arguments.patterns, *((METHODS[:1], 2) if arguments.quick else (METHODS, 4))):
        sys.exit(1)


if __name__ == "__main__":
    main()
