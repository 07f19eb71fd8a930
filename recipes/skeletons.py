"""The networks whose times others published, without their weights."""

import json
import lzma
import re
import sys
from pathlib import Path

import numpy as np
import onnx

from latpred.graph.assembler import MAX_VALUE_ELEMENTS

PUBLISHED = Path(__file__).resolve().parents[2] / "shared" / "published"
# The first pattern that a name holds gives its family. Any other name's is its first word.
_FAMILIES = {
    "pre-activation resnet": "^(se)?preresnet",
    "squeezenet": "^squeeze",
    "mobilenetv2": "^mobilenetv2b?_w",
    "mobilenet": "^(fd)?mobilenetb?_w",
    "botnet": "botne",
    "lambda": "lambda",
    "csp": "^csp|^cs3",
    "sknet": "^skres",
    "senet": "seres|eca_?res|gcres",
    "res2net": "res2ne",
    "resnest": "resnest",
    "resnext": "resnext",
    "resnet": "resnet",
    "efficientnetv2": "efficientnetv2",
    "efficientnet": "efficientnet|tinynet",
    "inception": "inception",
    "mixnet": "mixnet",
    "mnasnet": "nasnet",
    "mobilenetv3": "mobilenetv3",
    "densenet": "densenet",
    "regnet": "regnet",
    "maxvit": "maxx?vit|coatnet",
    "vit": "^vit|^deit|^flexivit",
    "swin": "swin",
    "dpn": "dpn",
}


def family_of(name: str) -> str:
    found = (family for family, pattern in _FAMILIES.items() if re.search(pattern, name))
    return next(found, re.split(r"[_.]", name)[0])


def without_weights(skeleton: Path) -> onnx.ModelProto:
    """Prediction needs no large weight, so each is said to be in a file of its own."""
    model = onnx.load_from_string(lzma.decompress(skeleton.read_bytes()))
    for weight in filter(lambda weight: weight.doc_string, model.graph.initializer):
        if np.prod(weight.dims) <= MAX_VALUE_ELEMENTS:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(weight.data_type)
            mean = json.loads(weight.doc_string)[0]
            weight.raw_data = np.full(tuple(weight.dims), mean, dtype).tobytes()
        else:
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="weights")
    return model


def published(relative: str) -> Path:
    if not (PUBLISHED / relative).exists():
        sys.exit(f"The published measurements are not in {PUBLISHED}.")
    return PUBLISHED / relative
