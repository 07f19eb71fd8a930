"""A search space whose candidates share few layers: cells that branch, with any channel count."""

from random import Random
from typing import Any

import latpred

_STAGES = 32, 64, 128, 256  # channels, about


def build(seed: int) -> Any:
    random, b = Random(seed), latpred.GraphBuilder(str(seed))
    side = random.randrange(96, 257, 16)
    x = b.conv(b.input((1, 3, side, side)), 16, 3, 2, activation="relu")
    for usual in _STAGES:
        channels = 4 * round(usual * random.uniform(0.5, 1.5) / 4)
        x = b.conv(x, channels, 3, 2, activation="relu")
        for _ in range(random.randint(1, 3)):
            activation = random.choice(("relu", "relu6", "swish"))
            narrow = b.conv(x, random.randint(8, channels), activation=activation)
            branches = [
                random.choice((_convolution, _separable))(b, narrow, random, activation)
                for _ in range(random.randint(2, 3))
            ]
            x = b.add(x, b.conv(b.concat(*branches), channels))
    return b.build(b.dense(b.global_average_pool(x), 1000))


def _convolution(b: Any, x: Any, random: Random, activation: str) -> Any:
    return b.conv(x, random.randint(8, 64), random.choice((1, 3)), activation=activation)


def _separable(b: Any, x: Any, random: Random, activation: str) -> Any:
    return b.depthwise(x, random.choice((3, 5, 7)), activation=activation)
