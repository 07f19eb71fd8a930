"""Running a plan on frames, to see whether it does what was predicted."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, cycle, islice
from typing import Any

from latpred.agent.worker.host_stages import RANDOM_FRAMES
from latpred.agent.worker.tensors import random_inputs
from latpred.api.pipelines import Pipeline
from latpred.errors import UsageError
from latpred.files import FilePath, check_output_path, path_of
from latpred.graph.structure import Tensor
from latpred.loading.models import ModelLike
from latpred.pipeline import outputs
from latpred.pipeline.deployment import spec_of
from latpred.pipeline.flow import Frame, Inputs
from latpred.pipeline.inputs import InputFile, checked_frame, paced
from latpred.pipeline.reports import RunReport
from latpred.pipeline.trial import run_trial
from latpred.report.live_run import LiveRun

_USUAL_FRAMES, _VERIFIED_FRAMES = 100, 16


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
    """Predicted beside measured. The other arguments are those of `Pipeline`."""
    if frames is not None and (type(frames) is not int or not 0 < frames < 10**15):
        raise UsageError(f"--frames cannot be {frames!r}. Give a whole number from 1 up.")
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs or ())
    paths = [path_of(path, "frame") for path in given]
    saved = None if out is None else outputs.OutputFile(check_output_path(out, ".npz"))
    if out is not None and path_of(out, "frame").resolve() in {x.resolve() for x in paths}:
        raise UsageError(f"{out} holds the inputs. Give --out another name.")
    kept: list[Frame] = []
    with ExitStack() as stack:
        live = stack.enter_context(closing(LiveRun(progress)))
        arguments = {"on_event": live.show_event, **pipeline_arguments}
        pipeline = stack.enter_context(Pipeline(model, cluster, **arguments))
        coordinator, setting = pipeline._coordinator, pipeline._setting
        tensors = setting.splitter.inputs
        files = [InputFile(path, tensors) for path in paths]
        total = frames or sum(file.frames for file in files) or _USUAL_FRAMES
        stream = islice(_endless(files, tensors), total)
        if saved:
            stack.callback(saved.close)

        def take(frame: Frame) -> None:
            if saved:
                saved.add(frame.outputs)
            if verify and len(kept) < (_VERIFIED_FRAMES if files else RANDOM_FRAMES):
                kept.append(frame)
            live.show_status(pipeline.status, total)

        rate = pipeline_arguments.get("frame_rate")
        trial = run_trial(coordinator, paced(stream, rate) if rate else stream, take)
        if saved:
            saved.save()
        plan = pipeline.plan
        verification = None
        if verify:
            specs = {tensor.name: spec_of(tensor) for tensor in tensors}
            pairs = [
                (
                    random_inputs(specs, x.inputs) if isinstance(x.inputs, int) else x.inputs,
                    x.outputs,
                )
                for x in kept
            ]
            runtime = setting.targets[next(iter(plan.placement.values()))].runtime
            verification = outputs.verify(setting.splitter, runtime, pairs)
        return RunReport(
            model=str(plan.model),
            frames=trial.frames,
            seconds=trial.seconds,
            throughput_per_s=trial.throughput_per_s,
            predicted_throughput_per_s=min(plan.throughput_per_s, rate or plan.throughput_per_s),
            latency_ms=trial.latency_ms,
            predicted_latency_ms=plan.latency_ms,
            stages=trial.status.stages,
            links=trial.status.links,
            replayed=coordinator.flow.replayed,
            events=pipeline.events,
            verification=verification,
            plan=plan,
            warnings=tuple(dict.fromkeys((*plan.warnings, *setting.splitter.warnings))),
        )


def _endless(files: list[InputFile], tensors: list[Tensor]) -> Iterator[Inputs]:
    if not files:
        return cycle(range(RANDOM_FRAMES))
    return (checked_frame(frame, tensors) for frame in chain.from_iterable(cycle(files)))
