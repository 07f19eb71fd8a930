"""Asks OpenVINO for an IR whose shapes are all known."""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from latpred.errors import ModelError, quoting
from latpred.formats.openvino import worker
from latpred.graph.structure import Shape

_TIMEOUT_S = 20
_SLOWEST_BYTES_PER_S = 2_000_000
_SOURCE_PLACE = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:?")


def convert(
    files: Sequence[Path],
    target: Path,
    shapes: Mapping[str, Shape],
    values: Mapping[str, float],
) -> None:
    """Have OpenVINO, in a process of its own, write an IR with fixed shapes."""
    is_tensorflow = files[0].suffix == ".pb"
    if find_spec("openvino") is None:
        what = "A TensorFlow graph" if is_tensorflow else "An IR whose shapes are not fixed"
        raise ModelError(f"{what} is read by OpenVINO. Run: pip install 'latpred[openvino]'")
    request = {
        "files": [str(file.absolute()) for file in files],
        "target": str(target),
        "shapes": shapes,
        "values": {name: float(value) for name, value in values.items()},
        "is_tensorflow": is_tensorflow,
    }
    timeout_s = _TIMEOUT_S + sum(file.stat().st_size for file in files) // _SLOWEST_BYTES_PER_S
    try:
        result = subprocess.run(
            [sys.executable, "-P", worker.__file__],
            input=json.dumps(request).encode(),
            capture_output=True,
            timeout=timeout_s,
            check=False,
        )
        cause = _cause(result.stdout) if result.returncode else None
    except subprocess.TimeoutExpired:
        cause = f"no answer in {timeout_s} s"
    if cause is not None:
        raise ModelError(
            quoting(
                "OpenVINO cannot read the model. Check its --shape, "
                "or give the model as an ONNX or TFLite file.",
                "OpenVINO",
                cause,
            )
        )


def _cause(output: bytes) -> str:
    try:
        message = _SOURCE_PLACE.sub("", json.loads(output.splitlines()[-1]))
    except (IndexError, TypeError, ValueError):
        return "it crashed"
    if missing := re.search(r"No conversion rule found for operations: (.*)", message):
        return f"it does not know {missing[1][:300]}"
    text = " ".join(message.split())
    return text if len(text) < 400 else f"{text[:200]} ... {text[-200:]}"
