"""Divides the published timm skeletons into a test set and a tuning set, by whole families.

Never look at a test model's own error: tune on the others.
"""

from collections import defaultdict
from pathlib import Path
from random import Random

from recipes.skeletons import PUBLISHED, family_of

SKELETONS = PUBLISHED / "jetson" / "skeletons"
_TEST_MODELS, _SEED = 60, 0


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
