"""How much of real models a profile has measured, and its error on optimised files and detectors.

The published skeletons are only predicted here, never timed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean

import latpred
from benchmarks.setting import (
    SHARED_MODELS,
    add_profile_flags,
    inflate,
    profile_local,
    report,
    run_latpred,
)
from latpred.agent.measure.random_data import write_with_weights
from latpred.device.embedding import without_pools
from latpred.formats.onnx.writer import write_onnx
from latpred.graph.structure import Graph, Tensor
from latpred.loading.models import load_model
from latpred.predictors.accuracy import error_percent
from recipes.skeletons import without_weights

_MOST_UNMEASURED, _LEAST_COVERED, _MOST_ERROR_PERCENT = 0.01, 0.98, 15
_LOOP_S = 5


def _judge_coverage(runtime: str) -> None:
    shares, unmeasured = [], Counter[str]()
    for skeleton in sorted(SHARED_MODELS.with_name("published").glob("*/skeletons/*.onnx.xz")):
        prediction = latpred.predict(without_weights(skeleton), "local", runtime=runtime)
        estimated = [kernel for kernel in prediction.kernels if kernel.estimated]
        shares.append(sum(kernel.latency_ms for kernel in estimated) / prediction.latency_ms)
        unmeasured.update({kernel.type for kernel in estimated})
    covered = fmean(share < _MOST_UNMEASURED for share in shares)
    print(f"Unmeasured kernels, and the skeletons that have them: {dict(unmeasured) or 'none'}")
    report(
        f"Skeletons with under {_MOST_UNMEASURED:.0%} of their time unmeasured",
        f"{covered:.1%} of {len(shares)}",
        f"{_LEAST_COVERED:.0%}",
        covered >= _LEAST_COVERED,
    )


def _pyramid(b: latpred.GraphBuilder, side: int, activation: str) -> list[Tensor]:
    """A quarter-width MobileNet, and a feature pyramid on its last three stages."""
    x, stages = b.conv(b.input((1, 3, side, side)), 8, 3, 2, activation=activation), []
    for channels, repeats in ((16, 1), (32, 2), (64, 2), (128, 6), (256, 2)):
        for index in range(repeats):
            x = b.depthwise(x, 3, 1 if index or channels == 16 else 2, activation=activation)
            x = b.conv(x, channels, activation=activation)
        stages.append(x)
    levels = [b.conv(stages.pop(), 64, activation=activation)]
    for stage in stages[:1:-1]:
        merged = b.add(b.conv(stage, 64, activation=activation), b.upsample(levels[-1]))
        levels.append(b.conv(merged, 64, 3, activation=activation))
    return levels


def _per_anchor(b: latpred.GraphBuilder, levels: list[Tensor], values: int) -> Tensor:
    maps = (b.transpose(b.conv(x, 2 * values), 0, 2, 3, 1) for x in levels)
    return b.concat(*(b.reshape(x, 1, -1, values) for x in maps))


def _face_detector() -> Graph:
    """RetinaFace's layout: context modules on a pyramid, then boxes, scores and landmarks."""
    b, levels = latpred.GraphBuilder(), []
    for x in _pyramid(b, 640, "leaky_relu"):
        inner = b.conv(x, 16, 3, activation="leaky_relu")
        widest = b.conv(b.conv(inner, 16, 3, activation="leaky_relu"), 16, 3)
        levels.append(
            b.activation(b.concat(b.conv(x, 32, 3), b.conv(inner, 16, 3), widest), "relu")
        )
    scores = b.layer("Softmax", _per_anchor(b, levels, 2), axis=-1)
    return b.build(_per_anchor(b, levels, 4), scores, _per_anchor(b, levels, 10))


def _detector_with_suppression() -> Graph:
    """It decodes its boxes, suppresses the overlapping ones, and gives back the rest."""
    b = latpred.GraphBuilder()
    levels = [b.conv(x, 64, 3, activation="swish") for x in _pyramid(b, 416, "swish")]
    centres, sizes = b.split(_per_anchor(b, levels, 4), [2, 2], axis=2)
    centres, sizes = b.add(centres, b.weight(*centres.shape)), b.layer("Exp", sizes)
    sizes = b.multiply(sizes, b.constant(0.05))
    boxes = b.layer("Concat", b.layer("Sub", centres, sizes), b.add(centres, sizes), axis=2)
    scores = b.transpose(b.layer("Sigmoid", _per_anchor(b, levels, 4)), 0, 2, 1)
    limits = b.constant([100]), b.constant([0.45]), b.constant([0.25])
    selected = b.layer("NonMaxSuppression", boxes, scores, *limits)
    places = b.layer("Gather", selected, b.constant(2), axis=1)
    return b.build(b.layer("Gather", boxes, places, axis=1), b.layer("GatherND", scores, selected))


def _fused_encoder(features: int = 256, tokens: int = 128) -> Graph:
    """What the optimiser makes of a BERT whose attention it recognises, unlike the skeleton's."""
    b = latpred.GraphBuilder()

    def fused(op: str, *inputs: Tensor, vectors: int = 0, **attrs: int) -> Tensor:
        weights = (b.weight(inputs[0].shape[-1]) for _ in range(vectors))
        return b.layer(f"com.microsoft:{op}", *inputs, *weights, **attrs)

    def product(x: Tensor, width: int) -> Tensor:
        return b.layer("MatMul", x, b.weight(x.shape[-1], width))

    x = b.layer("Gather", b.weight(30522, features), b.input((1, tokens), "int64"))
    for _ in range(4):
        projections = b.weight(features, 3 * features), b.weight(3 * features)
        mixed = product(fused("Attention", x, *projections, num_heads=4), features)
        x = fused("SkipLayerNormalization", mixed, x, vectors=3)
        inner = product(fused("BiasGelu", product(x, 4 * features), vectors=1), features)
        x = fused("SkipLayerNormalization", inner, x, vectors=3)
    return b.build(x)


def _saved(graph: Graph, path: Path) -> Path:
    write_with_weights(path, *without_pools(write_onnx(graph)))
    return path


def _optimised_files(folder: Path) -> list[Path]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort
    from onnxruntime.transformers.optimizer import optimize_model

    (bert,) = inflate(("bert_mini",), folder)
    paths = []
    for source in (_saved(_face_detector(), folder / "retinaface.onnx"), bert):
        paths.append(source.with_suffix(".extended.onnx"))
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath, options.log_severity_level = str(paths[-1]), 3
        ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    paths.append(bert.with_suffix(".transformers.onnx"))
    # At a higher level, ONNX Runtime 1.32 cannot load the file that it gives.
    optimize_model(str(bert), "bert", opt_level=0).save_model_to_file(str(paths[-1]))
    return [*paths, _saved(_fused_encoder(), folder / "bert_fused.onnx")]


def _judge_errors(runtime: str, paths: list[Path]) -> None:
    loop = [sys.executable, "-P", Path(__file__).with_name("plain_loop.py"), runtime, _LOOP_S]
    output = subprocess.check_output(list(map(str, [*loop, *paths])), input=b"\n")
    for path, runs_ms in zip(paths, json.loads(output), strict=True):
        best_ms = latpred.predict(path, "local", runtime=runtime).latency_ms
        error, guessed = error_percent(best_ms, min(runs_ms)), load_model(path).graph.uncounted
        report(
            path.name,
            f"{best_ms:.2f} ms against {min(runs_ms):.2f}, {error:+.1f}%, {len(guessed)} guesses",
            f"{_MOST_ERROR_PERCENT}%, and no guessed shape",
            abs(error) <= _MOST_ERROR_PERCENT and not guessed,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runtime", default="onnxruntime")
    add_profile_flags(parser)
    arguments = parser.parse_args()
    runtime = arguments.runtime
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["LATPRED_HOME"] = scratch
        profile_local(arguments, runtime)
        if runtime != "litert":  # which cannot open these files
            paths = _optimised_files(folder) if runtime == "onnxruntime" else []
            detector = _saved(_detector_with_suppression(), folder / "detector.onnx")
            run_latpred("profile", "--device", "local", "--runtime", runtime, "--refresh")
            _judge_errors(runtime, [*paths, detector])
        _judge_coverage(runtime)


if __name__ == "__main__":
    main()
