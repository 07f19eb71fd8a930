"""Runs a pipeline on frames, and reports predicted beside measured."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain, cycle, islice
from pathlib import Path

from latpred.agent.worker.host_stages import RANDOM_FRAMES
from latpred.formats.stage_parts import can_cross
from latpred.graph.structure import Tensor
from latpred.pipeline import checking
from latpred.pipeline.checking import Verification
from latpred.pipeline.flow import Frame, Inputs
from latpred.pipeline.inputs import InputFile, checked_frame, paced, random_frame
from latpred.pipeline.outputs import OutputFile
from latpred.pipeline.reports import RunReport
from latpred.pipeline.running_pipeline import RunningPipeline
from latpred.pipeline.trial import run_trial

_USUAL_FRAMES, _VERIFIED_FRAMES = 100, 16


def benchmark(
    pipeline: RunningPipeline,
    *,
    frames: int | None,
    inputs: Sequence[Path],
    out: Path | None,
    verify: bool,
    frame_rate: float | None,
    on_frame: Callable[[int], None],
) -> RunReport:
    """Stream frames, and time the throughput and the latency."""
    splitter = pipeline.config.splitter
    files = [InputFile(path, splitter.inputs) for path in inputs]
    total = frames or sum(file.frames for file in files) or _USUAL_FRAMES
    stream: Iterator[Inputs] = islice(_endless(files, splitter.inputs), total)
    if frame_rate:
        stream = paced(stream, frame_rate)
    kept: list[Frame] = []
    with ExitStack() as stack:
        containers = [name for name in splitter.outputs if splitter.file.tensors[name].container]
        saved = stack.enter_context(closing(OutputFile(out, containers))) if out else None

        def take(frame: Frame) -> None:
            if saved:
                saved.add(frame.outputs)
            if verify and len(kept) < (_VERIFIED_FRAMES if files else RANDOM_FRAMES):
                kept.append(frame)
            on_frame(total)

        trial = run_trial(pipeline.coordinator, stream, take)
        if saved:
            saved.save()
    plan = pipeline.plan
    return RunReport(
        model=str(plan.model),
        frames=trial.frames,
        seconds=trial.seconds,
        throughput_per_s=trial.throughput_per_s,
        predicted_throughput_per_s=min(plan.throughput_per_s, frame_rate or plan.throughput_per_s),
        latency_ms=trial.latency_ms,
        predicted_latency_ms=plan.latency_ms,
        stages=trial.status.stages,
        links=trial.status.links,
        replayed=pipeline.coordinator.flow.replayed,
        events=pipeline.events,
        verification=_verified(pipeline, kept) if verify else None,
        plan=plan,
        warnings=tuple(dict.fromkeys((*plan.warnings, *splitter.warnings))),
    )


def _verified(pipeline: RunningPipeline, frames: Sequence[Frame]) -> Verification:
    config = pipeline.config
    tensors = config.splitter.inputs
    pairs = [
        (random_frame(tensors, x.inputs) if isinstance(x.inputs, int) else x.inputs, x.outputs)
        for x in frames
    ]
    runtime = config.targets[next(iter(pipeline.coordinator.placement.values()))].runtime
    return checking.verify(config.splitter, runtime, pairs)


def _endless(files: list[InputFile], tensors: list[Tensor]) -> Iterator[Inputs]:
    if not files:
        seeds = range(RANDOM_FRAMES)
        if all(map(can_cross, tensors)):  # the source makes only numbers itself
            return cycle(seeds)
        return cycle(random_frame(tensors, seed) for seed in seeds)
    return (checked_frame(frame, tensors) for frame in chain.from_iterable(cycle(files)))
