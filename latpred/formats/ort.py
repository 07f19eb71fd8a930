"""Reads ONNX Runtime's own `.ort` format, which the runtime turns back into ONNX for that.

That happens in a process of its own, because a damaged file can crash it.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from latpred.errors import ModelError
from latpred.formats.onnx.reader import read_onnx_file
from latpred.formats.options import InputOptions
from latpred.graph.structure import Graph
from latpred.scratch import ScratchFolder

_TIMEOUT_S = 60
_PROGRAM = """
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

ort.disable_telemetry_events()
options = ort.SessionOptions()
options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
options.optimized_model_filepath = sys.argv[2]
options.add_session_config_entry("session.load_model_format", "ORT")
ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
"""
_CAUTION = (
    "Prefer the .onnx file that this one came from: a file in ONNX Runtime's ORT format runs "
    "without the optimisations for the device, which can make it ten times slower."
)
_UNCOUNTED = "a file in ORT format runs kernels that the profile did not measure"


def read_ort_file(path: Path, options: InputOptions) -> Graph:
    """Read the graph that the file holds."""
    with ScratchFolder() as folder:
        plain = Path(folder, "model.onnx")
        command = [sys.executable, "-P", "-c", _PROGRAM, str(path), str(plain)]
        try:
            subprocess.run(command, capture_output=True, timeout=_TIMEOUT_S, check=True)
        except subprocess.SubprocessError:
            raise ModelError(
                "Name the .onnx file that this one was converted from. It is in ONNX Runtime's ORT "
                "format, but damaged, or made for another version or execution provider."
            ) from None
        graph = read_onnx_file(plain, options)
    cautions, uncounted = (_CAUTION, *graph.cautions), (_UNCOUNTED, *graph.uncounted)
    return replace(graph, name=path.stem, cautions=cautions, uncounted=uncounted)
