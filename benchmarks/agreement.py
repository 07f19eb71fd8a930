"""Top-1 agreement of a pretrained ResNet-50 with 8 bits at each single cut, on photographs.

It needs `transformers`, which downloads the model, and `scikit-image`, which has the photographs.
All 121 cuts take about 25 minutes on one core.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from importlib import import_module, resources
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import latpred
from benchmarks.setting import report
from examples.label_photos import pretrained_classifier
from latpred.agent.worker.encodings import decode, encode
from latpred.formats.options import InputOptions
from latpred.formats.stage_parts import Part
from latpred.graph.structure import Array
from latpred.loading.models import load_model
from latpred.pipeline.stages.splitting import Splitter
from latpred.tensor_encodings import Encoding, typical_bytes

Tensors = dict[str, Array]
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PHOTOGRAPHS = {
    "skimage.data": (
        *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png"),
        *("motorcycle_left.png", "rocket.jpg"),
    ),
    "sklearn.datasets.images": ("china.jpg", "flower.jpg"),
    "matplotlib": ("mpl-data/sample_data/grace_hopper.jpg",),
}


def crops(count: int) -> Iterator[Array]:
    """Squares of 40% to all of a photograph's shorter side, anywhere in it."""
    random = np.random.default_rng(0)
    files = [resources.files(x) / name for x, names in PHOTOGRAPHS.items() for name in names]
    for image in islice(cycle(Image.open(str(x)).convert("RGB") for x in files), count):
        side = random.uniform(0.4, 1) * min(image.size)
        left, top = (random.uniform(0, x - side) for x in image.size)
        box = left, top, left + side, top + side
        pixels = np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR, box))
        yield ((pixels / 255 - MEAN) / STD).transpose(2, 0, 1)[None].astype(np.float32, "C")


def runner(splitter: Splitter, part: Part) -> Callable[[Tensors], Tensors]:
    ort = import_module("latpred.agent.runtimes.onnxruntime").ort  # without telemetry
    options = ort.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    options.enable_cpu_mem_arena = False  # outputs are kept, and an arena would never shrink
    session = ort.InferenceSession(b"".join(splitter.pieces(part)), options)
    return lambda given: dict(
        zip(part.outputs, session.run(None, {x: given[x] for x in part.inputs}), strict=True)
    )


def agreement(
    run: Callable[[Tensors], Tensors], frames: list[Tensors], labels: list[int], encoding: Encoding
) -> tuple[float, str]:
    """The share of labels that stay the same, and a line on it and on the bytes."""
    same = sent = typical = 0
    for frame, label in zip(frames, labels, strict=True):
        crossed = {}
        for name, x in frame.items():
            data = encode(x, encoding)
            crossed[name] = decode(data, encoding, x.shape, x.dtype.name)
            sent += len(data)
            typical += typical_bytes(encoding["name"], x.shape, x.dtype.name)
        same += top_1(run(crossed)) == label
    share, kb = same / len(frames), sent / len(frames) / 1000
    return share, f"{share:6.1%} {kb:7.1f} kB, {sent / typical:.2f} of the estimate"


def top_1(outputs: Tensors) -> int:
    (scores,) = outputs.values()
    return int(scores.argmax())


def single_cuts(model: Path, count: int) -> Iterator[tuple[str, float]]:
    """The frames move on from cut to cut, so only the rest of the model is run again."""
    hosts: dict[str, Any] = {"device": "1gflops", "server": "1gflops", "link": "1mbps"}
    units = list(latpred.partition(model, solver="single-cut", **hosts).units.items())
    with closing(Splitter(load_model(model, InputOptions()), {})) as splitter:

        def parts(*places: int) -> list[Part]:
            hosts = {
                layer: str(sum(index >= place for place in places))
                for index, (_, layers) in enumerate(units)
                for layer in layers
            }
            return [x.part for x in splitter.stages((x for _, x in units), hosts)]

        frames = [{splitter.inputs[0].name: x} for x in crops(count)]
        run = runner(splitter, parts()[0])
        labels = [top_1(run(x)) for x in frames]
        print(f"{count} crops have {len(set(labels))} different labels.")
        for name in ("uint8", "jpeg"):
            _, line = agreement(run, frames, labels, {"name": name, "mean": MEAN, "std": STD})
            print(f"{line}  the input as {name}", flush=True)
        for place in range(1, len(units)):
            *_, step, rest = parts(place - 1, place)
            run = runner(splitter, step)
            for index, frame in enumerate(frames):
                known = frame | run(frame)
                frames[index] = {name: known[name] for name in rest.inputs}
            share, line = agreement(runner(splitter, rest), frames, labels, {"name": "int8"})
            print(f"{line}  after {units[place - 1][0]}", flush=True)
            yield units[place - 1][0], share


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="An ONNX file of it, to skip the export.")
    parser.add_argument("--crops", type=int, default=200)
    parser.add_argument("--cuts", type=int, help="Try only the first ones, which lose the most.")
    given = parser.parse_args()
    model = given.model or pretrained_classifier()[0]
    shares = dict(islice(single_cuts(model, given.crops), given.cuts))
    worst = min(shares, key=shares.__getitem__)
    what = f"Top-1 agreement with 8 bits at the worst of {len(shares)} cuts, on {given.crops} crops"
    figure = f"{shares[worst]:.1%} after {worst}, and {np.mean([*shares.values()]):.1%} on average"
    report(what, figure, "≥ 98%", shares[worst] >= 0.98)


if __name__ == "__main__":
    main()
