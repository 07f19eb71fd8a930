"""Search MobileNet variants for the largest that meets a latency limit. None of them is run.

Size stands in for accuracy here. A real search would put its own score there.
"""

import argparse
import time
from random import Random
from typing import Any

import latpred

_STAGES = ((24, 2), (40, 2), (80, 2), (112, 1), (192, 2))  # channels and stride


def describe(seed: int) -> tuple[int, list[tuple[int, int, int, int]]]:
    """A resolution, and each block's channels, stride, expansion and window."""
    random = Random(seed)
    width = random.choice((0.5, 0.75, 1.0, 1.25))
    return random.choice((128, 160, 192, 224)), [
        (
            round(channels * width / 8) * 8,
            1 if index else stride,
            random.choice((3, 4, 6)),
            random.choice((3, 5)),
        )
        for channels, stride in _STAGES
        for index in range(random.randint(1, 4))
    ]


def build(seed: int) -> Any:
    side, blocks = describe(seed)
    b = latpred.GraphBuilder(str(seed))
    x = b.conv(b.input((1, 3, side, side)), 16, 3, 2, activation="relu6")
    for channels, stride, expansion, window in blocks:
        y = b.conv(x, x.channels * expansion, activation="relu6")
        y = b.conv(b.depthwise(y, window, stride, activation="relu6"), channels)
        x = b.add(x, y) if x.shape == y.shape else y
    return b.build(b.dense(b.global_average_pool(b.conv(x, 1280, activation="relu6")), 1000))


def score(seed: int) -> float:
    """The weights of the blocks, roughly, times the resolution."""
    side, blocks = describe(seed)
    return side * sum(channels**2 * expansion for channels, _, expansion, _ in blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="pi4")
    parser.add_argument("--limit-ms", type=float, default=50)
    parser.add_argument("--variants", type=int, default=10_000)
    arguments, start = parser.parse_args(), time.monotonic()
    fitting = [
        int(prediction.model)
        for prediction in latpred.predict_each(
            map(build, range(arguments.variants)), arguments.device
        )
        if prediction.interval_ms[1] <= arguments.limit_ms
    ]
    print(
        f"Predicted {arguments.variants} variants in {time.monotonic() - start:.0f} s. "
        f"{len(fitting)} have their whole interval within {arguments.limit_ms:g} ms."
    )
    if fitting:
        best = max(fitting, key=score)
        print(latpred.predict(build(best), arguments.device))
        print(
            "Resolution {}; blocks of (channels, stride, expansion, window): {}".format(
                *describe(best)
            )
        )


if __name__ == "__main__":
    main()
