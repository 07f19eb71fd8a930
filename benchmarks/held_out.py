"""Divides the published timm skeletons into a test set and a tuning set, by whole families.

Never look at a test model's own error: tune on the others.
"""

import re
from collections import defaultdict
from pathlib import Path
from random import Random

from recipes.skeletons import PUBLISHED, family_of

SKELETONS = PUBLISHED / "jetson" / "skeletons"
_DRAWN_MODELS, _SEED = 60, 0
# These guided the design as well-known models. They recur here under their trainers' names.
_SEEN = re.compile(r"([a-z]+_)?(resnet(18|34|50)(_v1b)?|inception_v3)\.")


def test_and_tuning_sets() -> tuple[list[Path], list[Path]]:
    families = defaultdict(list)
    for path in sorted(SKELETONS.glob("*.onnx.xz")):
        families[family_of(path.name)].append(path)
    test: list[Path] = []
    tuning: list[Path] = []
    for family in Random(_SEED).sample(sorted(families), len(families)):
        fits = len(test) + len(families[family]) <= _DRAWN_MODELS
        (test if fits else tuning).extend(families[family])
    return sorted(path for path in test if not _SEEN.match(path.name)), sorted(tuning)
