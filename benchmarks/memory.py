"""The true peak memory of a plain process that loads and runs a model. It uses none of latpred."""

import re
import subprocess
import sys
from pathlib import Path

_START = """
import sys
import numpy as np
path, runs = sys.argv[1], range(3)
def ones(shape, dtype):
    return np.ones([x if isinstance(x, int) and x > 0 else 1 for x in shape], dtype)
"""
_PROGRAMS = {
    "onnxruntime": """
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
dtypes = {x.name: x.type[7:-1] for x in session.get_inputs()}
feeds = {
    x.name: ones(x.shape, "float32" if dtypes[x.name] == "float" else dtypes[x.name])
    for x in session.get_inputs()
}
for _ in runs:
    outputs = session.run(None, feeds)
""",
    "openvino": """
sys.modules["openvino_telemetry"] = None
import openvino as ov
config = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
core = ov.Core()
compiled = core.compile_model(core.read_model(path), "CPU", config)
feeds = [
    ones([d.get_min_length() for d in x.get_partial_shape()], x.get_element_type().to_dtype())
    for x in compiled.inputs
]
request = compiled.create_infer_request()
for _ in runs:
    outputs = request.infer(feeds)
""",
    "litert": """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(model_path=path, num_threads=1)
interpreter.allocate_tensors()
feeds = {x["index"]: ones(x["shape"].tolist(), x["dtype"]) for x in interpreter.get_input_details()}
for _ in runs:
    for index, values in feeds.items():
        interpreter.set_tensor(index, values)
    interpreter.invoke()
""",
}
# Linux's own count. `ru_maxrss` would include the peak of the process that started this one.
_END = """
print(open("/proc/self/status").read())
"""


def true_peak_bytes(path: Path, runtime: str) -> int:
    """On one thread. A dimension that the file leaves open is 1."""
    command = [sys.executable, "-c", _START + _PROGRAMS[runtime] + _END, str(path)]
    status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) << 10
