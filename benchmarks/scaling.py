"""How the time and memory of a prediction grow with a model's layers and with its weights."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx
from onnx import helper

from benchmarks.setting import report

_WEIGHTS, _SIDE = 113, 2048  # 1.9 GB
# The high-water mark in /proc starts afresh with the program; that of getrusage does not.
_CHILD = """
import json, re, sys, time, latpred
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
latpred.predict(sys.argv[1], "amd-epyc")
before, start = peak(), time.perf_counter()
latpred.predict(sys.argv[2], "amd-epyc")
print(json.dumps([time.perf_counter() - start, peak() - before, peak()]))
"""


def _save_chain(path: Path, pairs: int, side: int) -> None:
    """Each pair is a product with weights of its own, and an activation."""
    ends = [helper.make_tensor_value_info(f"t{i}", 1, (1, side)) for i in (0, pairs)]
    model = helper.make_model(helper.make_graph([], "chain", ends[:1], ends[1:]))
    for i in range(pairs):
        model.graph.node.append(helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"m{i}"]))
        model.graph.node.append(helper.make_node("Relu", [f"m{i}"], [f"t{i + 1}"]))
        model.graph.initializer.add(
            name=f"w{i}", data_type=1, dims=(side, side), raw_data=bytes(4 * side * side)
        )
    onnx.save(model, path)


def _cost(folder: Path, pairs: int, side: int) -> list[float]:
    """The least of five: seconds, added megabytes and all megabytes."""
    with ProcessPoolExecutor(1) as pool:  # which gives its memory back
        pool.submit(_save_chain, folder / "warm.onnx", 1, 8).result()
        pool.submit(_save_chain, folder / "model.onnx", pairs, side).result()
    command = [sys.executable, "-c", _CHILD, str(folder / "warm.onnx"), str(folder / "model.onnx")]
    runs = [json.loads(subprocess.check_output(command)) for _ in range(5)]
    return [min(column) for column in zip(*runs, strict=True)]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        few, many = (_cost(Path(name), layers // 2, 48) for layers in (5_000, 50_000))
        heavy_mb = _cost(Path(name), _WEIGHTS, _SIDE)[2]
    for what, unit, small, large in zip(
        ("Time", "Added memory"), ("s", "MB"), few, many, strict=False
    ):
        figure = f"{small:.3g} to {large:.3g} {unit}, {large / small:.1f} times"
        report(f"{what}, from 5,000 to 50,000 layers", figure, "at most 12", large <= 12 * small)
    report("Memory for 1.9 GB of weights", f"{heavy_mb:.0f} MB", "under 300", heavy_mb < 300)


if __name__ == "__main__":
    main()
