"""Running a plan on frames, to see whether it does what was predicted."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from latpred.api.arguments import frame_paths
from latpred.api.pipelines import Pipeline
from latpred.errors import UsageError
from latpred.files import FilePath, check_output_path, path_of
from latpred.loading.models import ModelLike
from latpred.pipeline.benchmark import STDOUT, RunSettings, benchmark
from latpred.pipeline.frames.inputs import FrameReader
from latpred.pipeline.frames.json_lines import TopClasses, read_labels
from latpred.pipeline.reports import RunReport
from latpred.placement.restrictions import Constraints
from latpred.quantities import whole_number
from latpred.report.live_run import LiveRun
from latpred.report.terminal import warn
from latpred.tensor_encodings import RAW

_USUAL_TOP = 5
_RANDOM = (
    "The frames are random, and real ones compress differently and lose other detail. "
    "Give --inputs for figures that hold for yours."
)


def run(
    model: "ModelLike",
    cluster: FilePath,
    *,
    frames: int | None = None,
    inputs: FilePath | Sequence[FilePath] | None = None,
    out: FilePath | None = None,
    verify: bool = False,
    progress: bool = False,
    endless: bool = False,
    top: int | None = None,
    labels: FilePath | None = None,
    **pipeline_arguments: Any,
) -> RunReport:
    """Stream frames through a split model, and measure its throughput and latency.

    Args:
        model: An ONNX or TFLite file, a zoo name or a model object.
        cluster: A cluster file.
        frames: How many to run. The default is all the inputs, or 100 random frames.
        inputs: One or more images, folders of them, videos, or `.npy` or `.npz` files of frames.
            They repeat if they are too few.
        out: An `.npz` file for the outputs, with the frames along the first axis. Or a `.jsonl`
            file, or `-` for stdout, which gets a line of JSON as each frame is done.
        verify: Whether to compare the first outputs with those of the unsplit model.
        progress: Whether to show progress and events on stderr.
        endless: Whether to repeat the inputs, and wait for lost hosts, until `stop` is set.
        top: Write only this many of a classifier's best classes. They go to stdout without `out`.
        labels: A text file with each class's label on a line. It makes `top` 5 by default.
        **pipeline_arguments: Those of `Pipeline`, such as `plan`, `objective` and `normalize`.
            Here `check_speed` is on by default.

    Returns:
        The predicted figures beside the measured ones.

    Raises:
        RunError: The run stopped before its last frame.
    """
    if frames is not None and (type(frames) is not int or not 0 < frames < 10**15):
        raise UsageError(
            f"--frames cannot be {frames!r}. Give a whole number from 1 up, or --endless."
        )
    if frames and endless:
        raise UsageError("An endless run has no last frame. Give --frames or --endless, not both.")
    paths = frame_paths(inputs)
    classes = _top_classes(top, labels)
    saved = _output_path("-" if classes and out is None else out, paths)
    if saved and saved.suffix.lower() == ".npz" and (endless or classes):
        raise UsageError(
            "--endless, --top and --labels need JSON lines. Give --out a name that ends in .jsonl, "
            "or - for stdout."
        )
    # Results on a terminal are progress enough, and a redrawn line would garble them.
    shows_status = not (saved == STDOUT and sys.stdout.isatty())
    with closing(LiveRun(progress, endless)) as live:
        usual = {"on_event": live.show_event, "endless": endless, "check_speed": True}
        arguments: dict[str, Any] = {**usual, **pipeline_arguments}
        with _TrialPipeline(model, cluster, inputs=paths, **arguments) as pipeline:
            live.log(f"Running {pipeline.plan.model} on {pipeline.coordinator.route()}.")
            if endless and progress:  # its report may be months away
                warn(pipeline.warnings)
            settings = RunSettings(
                inputs=paths,
                frames=frames,
                is_endless=bool(endless),
                frame_rate=pipeline_arguments.get("frame_rate"),
                is_photographic=pipeline.is_photographic,
                out=saved,
                top=classes,
                verify=verify,
            )
            report = benchmark(
                pipeline,
                settings,
                lambda total: live.show_status(pipeline.status, total) if shows_status else None,
            )
            if endless:  # any other run's report says the same
                live.log(f"Ended after {report.frames} frames.")
            warnings = tuple(dict.fromkeys((*pipeline.warnings, *report.warnings)))
            return replace(report, warnings=warnings)


class _TrialPipeline(Pipeline):
    """Without inputs, its samples are the random frames that it will run."""

    is_photographic = False

    def _samples(
        self, reader: FrameReader, given: list[Any], constraints: Constraints
    ) -> tuple[list[Any], list[str]]:
        if given:
            return given, []
        self.is_photographic = constraints.input_encoding != RAW
        return list(reader.random(self.is_photographic)), [_RANDOM]


def _top_classes(top: int | None, labels: FilePath | None) -> TopClasses | None:
    if top is None and labels is None:
        return None
    count = _USUAL_TOP if top is None else whole_number(top, "--top", 10**6)
    return TopClasses(count, None if labels is None else read_labels(path_of(labels, "label")))


def _output_path(out: FilePath | None, inputs: Sequence[Path]) -> Path | None:
    if out is None:
        return None
    if path_of(out, "frame") == STDOUT:
        return STDOUT
    path = check_output_path(out, ".npz", ".jsonl")
    if path.resolve() in {x.resolve() for x in inputs}:
        raise UsageError(f"{out} holds the inputs. Give --out another name.")
    return path
