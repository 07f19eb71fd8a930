"""A user's own timing loop, on one thread. It is a script, and uses none of latpred's code.

Its arguments are a runtime, the seconds for each model, and model files. It loads them, prints a
line, waits for a line, and then prints each model's milliseconds as JSON. `memory.py` loads
models with it too.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], object]
_TURN_S = 0.4  # the models take turns, so that all meet the same spells


def _values(shape: Any, dtype: Any) -> Any:
    """A dimension that the file leaves open is 1. `np.random` would add to the peak memory."""
    sizes = [x if isinstance(x, int) and x > 0 else 1 for x in shape]
    scattered = np.arange(997) * 0.618034 % 1 + 0.5
    return np.resize(scattered.astype(dtype), sizes)


def _onnxruntime(path: str) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    dtypes = {x.name: x.type.removeprefix("tensor(")[:-1] for x in session.get_inputs()}
    feeds = {
        x.name: _values(x.shape, "float32" if dtypes[x.name] == "float" else dtypes[x.name])
        for x in session.get_inputs()
    }
    return lambda: session.run(None, feeds)


def _openvino(path: str) -> Run:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino as ov

    config = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    core = ov.Core()
    compiled = core.compile_model(core.read_model(path), "CPU", config)
    feeds = [
        _values(
            [d.get_min_length() for d in x.get_partial_shape()], x.get_element_type().to_dtype()
        )
        for x in compiled.inputs
    ]
    request = compiled.create_infer_request()
    return lambda: request.infer(feeds)


def _litert(path: str) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=1)
    interpreter.allocate_tensors()
    for x in interpreter.get_input_details():
        interpreter.set_tensor(x["index"], _values(x["shape"].tolist(), x["dtype"]))
    return lambda: interpreter.invoke()


LOADERS = {"onnxruntime": _onnxruntime, "openvino": _openvino, "litert": _litert}


def main() -> None:
    runtime, seconds, *paths = sys.argv[1:]
    runs = [LOADERS[runtime](path) for path in paths]
    for run in runs:
        run()
    print(flush=True)
    sys.stdin.readline()
    times_ms: list[list[float]] = [[] for _ in runs]
    end = time.perf_counter() + float(seconds) * len(runs)
    while time.perf_counter() < end:
        for run, own in zip(runs, times_ms, strict=True):
            turn_end = time.perf_counter() + _TURN_S
            run()  # to warm the caches again
            while True:
                start = time.perf_counter()
                run()
                own.append(1000 * (time.perf_counter() - start))
                if time.perf_counter() > turn_end:
                    break
    print(json.dumps(times_ms))


if __name__ == "__main__":
    main()
