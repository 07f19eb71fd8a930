"""nn-Meter's side of `benchmarks.speed`, which runs it in nn-Meter's own environment.

It answers each path on stdin with one line of JSON. The trained predictors are a separate
download of pickle files, so forests of the same hyperparameters stand in for them. Where there is
a choice, it is the one that makes nn-Meter faster.
"""

import json
import logging
import sys
import tempfile
import time
import traceback
from collections import Counter
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from nn_meter import nnMeterPredictor
from nn_meter.predictor.prediction.extract_feature import get_predict_features
from nn_meter.predictor.prediction.kernel_predictor import get_model
from nn_meter.predictor.prediction.utils import get_kernel_name

# The kernels of its predictor cortexA76cpu_tflite21, and how many features each has.
_FEATURES = {"conv-bn-relu": 7, "dwconv-bn-relu": 7, "concat": 6, "maxpool": 5, "avgpool": 5}
_FEATURES |= {"fc": 4, "add": 3, "addrelu": 3, "global-avgpool": 2, "hswish": 2, "relu": 2}
_FEATURES |= {"se": 2, "split": 2, "bn": 2, "bnrelu": 2, "channelshuffle": 2}
_TRAINING_SHARE = 0.8  # as its builder splits the samples
# The pairs that make up the kernels above, and `fc-relu`, which it predicts as `fc`.
_FUSED = ("conv_bn", "conv_relu", "dwconv_bn", "dwconv_relu", "bn_relu", "add_relu", "fc_relu")


def _stand_in(kernel: str, samples: int) -> Any:
    # `add` has no row of its own. That of `relu` has as many trees as the builder's default.
    forest = get_model("cpu", "relu" if kernel == "add" else kernel.replace("-", ""))
    features = np.random.default_rng(0).uniform(0, 7, (samples, _FEATURES[kernel]))
    # A smooth law gives balanced trees, where noise would give deep and slow ones.
    return forest.set_params(oob_score=False).fit(np.exp(features), features.sum(axis=1))


def _predictor() -> Any:
    settings = files("nn_meter") / "configs/builder/predictor_builder/predictorbuild_config.yaml"
    sampling = yaml.safe_load(settings.read_text())["KERNELS"]
    # Only the first round of samples: its later rounds would make the trees larger.
    forests = {
        kernel: _stand_in(kernel, int(sampling[kernel]["INIT_SAMPLE_NUM"] * _TRAINING_SHARE))
        for kernel in _FEATURES
    }
    with tempfile.TemporaryDirectory() as folder:
        rules = Path(folder) / "rules.json"
        rules.write_text(json.dumps({f"BF_{pair}": {"obey": True} for pair in _FUSED}))
        return nnMeterPredictor(forests, str(rules))


def _left_out(kernels: list[dict[str, Any]]) -> Counter[str]:
    """The kernels that added nothing to the answer, except reshapes, which cost next to nothing."""
    described = (op for features in get_predict_features(kernels).values() for op in features)
    predicted = Counter(op for op in described if get_kernel_name(op) in _FEATURES)
    return Counter(x["op"] for x in kernels if x["op"].lower() != "reshape") - predicted


def _answer(predictor: Any, path: str) -> dict[str, Any]:
    start = time.process_time()
    try:
        predictor.predict(path, "onnx")
    except Exception as error:  # whichever it is, the user gets no number
        place = traceback.extract_tb(error.__traceback__)[-1].name
        return {"error": f"{type(error).__name__} in {place}"}
    seconds = time.process_time() - start
    return {"seconds": seconds, "left_out": _left_out(predictor.kd.get_kernels())}


def main() -> None:
    logging.disable()  # it would print every kernel
    predictor = _predictor()
    for line in sys.stdin:
        print(json.dumps(_answer(predictor, line.rstrip("\n"))), flush=True)


if __name__ == "__main__":
    main()
