"""Divides the published timm skeletons into a test set and a tuning set, by whole families.

Never look at a test model's own error: tune on the others.
"""

import re
from collections import defaultdict
from pathlib import Path
from random import Random

SKELETONS = Path(__file__).resolve().parents[2] / "shared" / "published" / "jetson" / "skeletons"
_TEST_MODELS, _SEED = 60, 0
# The first pattern that a name holds gives its family. Any other name's is its first word.
_FAMILIES = {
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


def test_and_tuning_sets() -> tuple[list[Path], list[Path]]:
    families = defaultdict(list)
    for path in sorted(SKELETONS.glob("*.onnx.xz")):
        families[family_of(path.name)].append(path)
    test: list[Path] = []
    tuning: list[Path] = []
    for family in Random(_SEED).sample(sorted(families), len(families)):
        fits = len(test) + len(families[family]) <= _TEST_MODELS
        (test if fits else tuning).extend(families[family])
    return sorted(test), sorted(tuning)
