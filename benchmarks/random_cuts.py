"""Splits every runnable evaluation model at random cuts, and compares it with the unsplit one.

The stages are run by the runtimes alone, as someone without latpred would.
"""

import argparse
import re
import tempfile
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import latpred
from benchmarks.setting import SHARED_MODELS, clean_setting, report
from latpred.agent.protocol.pipeline import TensorSpec
from latpred.agent.worker.tensors import random_inputs
from latpred.graph.structure import Array
from latpred.pipeline.stages.checking import difference_of

OPTIONS: dict[str, dict[str, Any]] = {
    "bert_mini.dynamic.onnx": {"shapes": {"input_ids": (2, 128)}},
    "ppocr_det.onnx": {"shapes": {"image": (1, 3, 96, 128)}},
    "yunet_dynamic.onnx": {"shapes": {"input": (1, 3, 96, 128)}},
    "silero_vad.onnx": {
        "shapes": {"input": (1, 576), "state": (2, 1, 128)},
        "values": {"sr": 16000},
    },
}
_8_BIT = "int8|qdq|qoperator|dynquant"


def random_plan(model: Any, seed: int, cuts: int, **options: Any) -> dict[str, Any]:
    """Three hosts take turns, so with three cuts or more, one comes up twice."""
    hosts: dict[str, Any] = {"device": "1gflops", "server": "1gflops", "link": "1mbps"}
    plan = latpred.partition(model, solver="single-cut", **hosts, **options).to_dict()
    units = list(plan["units"])
    places = Random(seed).sample(range(1, len(units)), min(cuts, len(units) - 1))
    placement = {x: "abc"[sum(i >= place for place in places) % 3] for i, x in enumerate(units)}
    return plan | {"placement": placement}


def run_file(path: Path, given: Mapping[str, Array]) -> dict[str, Array]:
    if path.suffix == ".onnx":
        ort = import_module("latpred.agent.runtimes.onnxruntime").ort  # without telemetry

        options = ort.SessionOptions()
        options.log_severity_level = 3
        session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
        outputs = session.run(None, {x.name: given[x.name] for x in session.get_inputs()})
        return dict(zip((x.name for x in session.get_outputs()), outputs, strict=True))
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for x in interpreter.get_input_details():
        interpreter.set_tensor(x["index"], given[x["name"]])
    interpreter.invoke()
    return {x["name"]: interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()}


def split_difference(path: Path, seed: int, cuts: int) -> tuple[float, latpred.Split]:
    """The largest, as a share of its output's largest value."""
    options = OPTIONS.get(path.name, {})
    with tempfile.TemporaryDirectory() as folder:
        split = latpred.split(path, random_plan(path, seed, cuts, **options), folder)
        specs = {
            name: TensorSpec(shape=x["shape"], dtype=x["dtype"], is_exact=True)
            for name, x in split.tensors.items()
        }
        tensors = random_inputs({name: specs[name] for name in split.inputs}, seed)
        values = {name: np.array(x) for name, x in options.get("values", {}).items()}
        expected = run_file(path, tensors | values)
        for stage in split.stages:
            tensors |= run_file(Path(folder, stage.file), {x: tensors[x] for x in stage.inputs})
    return max(difference_of(tensors[name], x) for name, x in expected.items()), split


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    names = tuple(x.name.removesuffix(".onnx.xz") for x in SHARED_MODELS.glob("skeletons/*.xz"))
    others = [x for x in SHARED_MODELS.glob("third-party/*") if x.suffix in (".onnx", ".tflite")]
    worst = {}
    with clean_setting(names) as paths:
        for path in sorted((*paths, *others)):
            worst[path.name] = max(split_difference(path, x, 1 + 3 * x)[0] for x in seeds)
            print(f"{path.name:45} {worst[path.name]:.1e}", flush=True)
    for kind, is_integer, tolerance in (("float", False, 1e-3), ("quantised", True, 5e-2)):
        own = {x: found for x, found in worst.items() if bool(re.search(_8_BIT, x)) == is_integer}
        figure = f"{max(own.values()):.1e} in {max(own, key=own.__getitem__)}"
        what = f"Largest difference of {len(own)} {kind} files"
        report(what, figure, "rounding", max(own.values()) < tolerance)


if __name__ == "__main__":
    main()
