"""The time from an ONNX file's path to a number, beside nn-Meter 2.0, and what each tool covers."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import venv
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import onnx

import latpred
from benchmarks.setting import SHARED_MODELS, clean_setting, report

_DEVICE = "amd-epyc"
_TURNS = 7
_TARGET_RATIO, _TARGET_MEDIAN = 20, 40
# nn-Meter imports pkg_resources, which later versions of setuptools lack.
_PACKAGES = ("nn-meter==2.0", "onnx", "setuptools<81")


@dataclass(frozen=True)
class Answer:
    seconds: float = 0.0  # of CPU time, which other work on the machine disturbs least
    error: str = ""
    left_out: dict[str, int] = field(default_factory=dict)  # without a word, by type

    def __str__(self) -> str:
        return self.error or f"{self.seconds * 1000:.1f} ms"


Tool = Callable[[Path], Answer]


def _latpred(path: Path) -> Answer:
    start = time.process_time()
    try:
        prediction = latpred.predict(path, _DEVICE)
    except latpred.LatpredError:
        return Answer(error="refused")
    except Exception as error:  # counted, as nn-Meter's are
        return Answer(error=type(error).__name__)
    seconds = time.process_time() - start
    free = Counter(kernel.type for kernel in prediction.kernels if kernel.latency_ms <= 0)
    return Answer(seconds, left_out=free)


@contextmanager
def _nnmeter(environment: Path | None) -> Iterator[Tool]:
    with tempfile.TemporaryDirectory() as folder:
        python = (environment or Path(folder)) / "bin" / "python"
        if environment is None:
            venv.create(folder, with_pip=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *_PACKAGES], check=True)
        elif not python.exists():
            sys.exit(f"{environment} is not a virtual environment. Leave the flag out to make one.")
        command = [str(python), "-I", str(Path(__file__).with_name("nnmeter_side.py"))]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

            def ask(path: Path) -> Answer:
                assert process.stdin and process.stdout
                print(path, file=process.stdin, flush=True)
                line = process.stdout.readline() or sys.exit("nn-Meter's process has ended.")
                return Answer(**json.loads(line))

            yield ask


def _race(tools: tuple[Tool, Tool], paths: list[Path]) -> list[list[Answer]]:
    """Each tool's fastest answer for each file. A turn goes through all the files."""
    turns = [[[tool(path) for tool in tools] for path in paths] for _ in range(_TURNS)]
    return [
        [min(answers, key=lambda answer: answer.seconds) for answers in zip(*file, strict=True)]
        for file in zip(*turns, strict=True)
    ]


def _print_coverage(tool: str, answers: list[Answer]) -> None:
    errors = Counter(answer.error for answer in answers if answer.error)
    refused = errors.pop("refused", 0)
    left_out = sum((Counter(answer.left_out) for answer in answers), Counter[str]())
    print(
        f"{tool}: answered {sum(not answer.error for answer in answers)} of {len(answers)} files, "
        f"refused {refused} with a message, crashed on {errors.total()} {dict(errors)}; silently "
        f"left out {left_out.total()} kernels {dict(left_out.most_common())} "
        f"in {sum(bool(answer.left_out) for answer in answers)} of its answers"
    )


def _print_ratios(results: list[list[Answer]]) -> None:
    both = [(x.seconds, y.seconds) for x, y in results if not x.error and not y.error]
    ours, theirs = zip(*both, strict=True)
    ratios = [their / our for our, their in both]
    print(
        f"Median over the {len(both)} files that both answer: latpred "
        f"{median(ours) * 1000:.1f} ms, nn-Meter {median(theirs) * 1000:.1f} ms"
    )
    for what, ratio, target in (
        ("Median speed ratio", median(ratios), _TARGET_MEDIAN),
        ("Ratio of total times", sum(theirs) / sum(ours), _TARGET_RATIO),
        ("Lowest speed ratio", min(ratios), _TARGET_RATIO),
    ):
        report(what, f"{ratio:.1f}", f"at least {target}", ratio >= target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--environment", type=Path, help="a virtual environment with " + " ".join(_PACKAGES)
    )
    environment = parser.parse_args().environment
    skeletons = sorted((SHARED_MODELS / "skeletons").glob("*.onnx.xz"))
    names = tuple(path.name.removesuffix(".onnx.xz") for path in skeletons)
    with clean_setting(names) as paths, _nnmeter(environment) as nnmeter:
        paths += sorted((SHARED_MODELS / "third-party").glob("*.onnx"))
        paths += sorted(Path(onnx.__file__).parent.rglob("light_*.onnx"))
        results = _race((_latpred, nnmeter), paths)
    print("nn-Meter had stand-in forests, so only speed and coverage are compared, not accuracy.")
    print(f"CPU time in a warm process, the least of {_TURNS} alternating turns:")
    print(f"{'File':32}{'latpred':>12}{'nn-Meter':>40}{'Ratio':>8}")
    for path, (ours, theirs) in zip(paths, results, strict=True):
        ratio = "" if ours.error or theirs.error else f"{theirs.seconds / ours.seconds:.1f}"
        print(f"{path.stem:32}{ours!s:>12}{theirs!s:>40}{ratio:>8}")
    _print_coverage("latpred", [ours for ours, _ in results])
    _print_coverage("nn-Meter", [theirs for _, theirs in results])
    _print_ratios(results)


if __name__ == "__main__":
    main()
