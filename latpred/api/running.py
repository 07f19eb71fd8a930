"""Running a plan on frames, to see whether it does what was predicted."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from latpred.api.pipelines import Pipeline
from latpred.errors import UsageError
from latpred.files import FilePath, check_output_path, path_of
from latpred.loading.models import ModelLike
from latpred.pipeline.benchmark import benchmark
from latpred.pipeline.reports import RunReport
from latpred.report.live_run import LiveRun


def run(
    model: "ModelLike",
    cluster: FilePath,
    *,
    frames: int | None = None,
    inputs: FilePath | Sequence[FilePath] | None = None,
    out: FilePath | None = None,
    verify: bool = False,
    progress: bool = False,
    **pipeline_arguments: Any,
) -> RunReport:
    """Stream frames through a split model, and measure its throughput and latency.

    Args:
        model: An ONNX or TFLite file, a zoo name or a model object.
        cluster: A cluster file.
        frames: How many to run. The default is all the inputs, or 100 random frames.
        inputs: One or more `.npy` or `.npz` files of frames. They repeat if they are too few.
        out: An `.npz` file for the outputs, with the frames along the first axis.
        verify: Whether to compare the first outputs with those of the unsplit model.
        progress: Whether to show progress and events on stderr.
        **pipeline_arguments: Those of `Pipeline`, such as `plan`, `objective` and `statistic`.

    Returns:
        The predicted figures beside the measured ones.

    Raises:
        RunError: The run stopped before its last frame.
    """
    if frames is not None and (type(frames) is not int or not 0 < frames < 10**15):
        raise UsageError(f"--frames cannot be {frames!r}. Give a whole number from 1 up.")
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs or ())
    paths = [path_of(path, "frame") for path in given]
    saved = None if out is None else check_output_path(out, ".npz")
    if out is not None and path_of(out, "frame").resolve() in {x.resolve() for x in paths}:
        raise UsageError(f"{out} holds the inputs. Give --out another name.")
    with closing(LiveRun(progress)) as live:
        arguments = {"on_event": live.show_event, **pipeline_arguments}
        with Pipeline(model, cluster, **arguments) as pipeline:
            return benchmark(
                pipeline,
                frames=frames,
                inputs=paths,
                out=saved,
                verify=verify,
                frame_rate=pipeline_arguments.get("frame_rate"),
                on_frame=lambda total: live.show_status(pipeline.status, total),
            )
