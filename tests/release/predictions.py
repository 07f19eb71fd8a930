"""The predictions that are frozen, and the record that is kept of each."""

import hashlib
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import latpred

# The released profiles with fewer trees in each forest, since the shipped ones will be rebuilt.
PROFILES = Path(__file__).parent / "profiles"
DEVICES = ("onnxruntime", "litert", "openvino", "estimate")
METHODS = ("kernel", "layer", "lookup", "flops-bytes", "flops")

OWN_MODELS = (
    "zoo:mobilenet_v3_small",
    "zoo:resnet18",
    "zoo:shufflenet_v2",
    "zoo:mobilenet_v2,precision=int8",
    "zoo:squeezenet,precision=uint8",
    "zoo:vit,layers=2",
    "zoo:bert,layers=2",
    "zoo:bert,layers=1,precision=int8",
    "built",
)
SHARED_MODELS = (
    "skeletons/bert_mini.dynquant.onnx.xz",
    "skeletons/deit_tiny_patch16_224.dynamo.onnx.xz",
    "skeletons/mobilenetv2_100.qdq.onnx.xz",
    "skeletons/resnet18.qoperator.onnx.xz",
    "third-party/dtln_1.onnx",
    "third-party/face_detection.tflite",
    "third-party/mnist_lstm.tflite",
    "third-party/mobilenetv3small.nnmeter.json",
    "third-party/resnet8_int8.tflite",
)


def own_model(name):
    """`built` has the layers that the zoo lacks."""
    if name != "built":
        return name
    b = latpred.GraphBuilder("built")
    x = b.conv(b.input((1, 3, 64, 64)), 16, kernel=3, dilation=2, activation="prelu")
    left, right = b.split(b.batch_norm(b.upsample(x)), (8, 8))
    x = b.concat(b.activation(left, "swish"), b.multiply(right, b.activation(left, "elu")))
    steps = b.reshape(b.average_pool(x, 16, 16), 16, 1, 64)
    return b.build(b.recurrent(steps, 32, bidirectional=True))


def shared_model(name, shared, folder):
    path = shared / "models" / name
    if path.suffix != ".xz":
        return path
    subprocess.run([sys.executable, shared / "models" / "inflate.py", folder, path], check=True)
    return folder / path.stem


def import_profiles():
    for device in DEVICES:
        latpred.import_profile(PROFILES / f"{device}.latpred", device)


def records(model):
    return {
        f"{device}, {method}": _record(model, device, method)
        for device in DEVICES
        for method in METHODS
    }


def _record(model, device, method):
    try:
        prediction = latpred.predict(model, device, method=method)
    except latpred.ProfileError:  # some profiles are older than some methods
        return {"refused": True}
    grouping = [[x.type, x.layers, x.estimated] for x in prediction.kernels], prediction.eliminated
    low_ms, high_ms = prediction.interval_ms
    record = {
        "latency_ms": prediction.latency_ms,
        "low_ms": low_ms,
        "high_ms": high_ms,
        "kernels": len(prediction.kernels),
        "grouping": hashlib.sha256(json.dumps(grouping).encode()).hexdigest()[:16],
        # Unlike a digest, this bears rounding, and yet moves if time passes between two kernels.
        "ms_by_place": sum(n * x.latency_ms for n, x in enumerate(prediction.kernels, 1)),
        "excess": sum(x.excess for x in prediction.kernels),
        "warnings": len(prediction.warnings),
        "has_estimates": any(x.estimated for x in prediction.kernels),
    }
    by_type = defaultdict(float)
    for kernel in prediction.kernels if prediction.method == "kernel" else ():
        by_type[f"{kernel.type} ms"] += kernel.latency_ms
    return record | by_type
