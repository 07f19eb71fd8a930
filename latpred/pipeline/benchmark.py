"""Runs a pipeline on frames, and reports predicted beside measured."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from latpred.agent.worker.host_stages import RANDOM_FRAMES
from latpred.errors import UsageError
from latpred.formats.stage_parts import can_cross
from latpred.pipeline.flow import Context, Frame, Inputs
from latpred.pipeline.frames.arrays import random_frame
from latpred.pipeline.frames.inputs import paced
from latpred.pipeline.frames.json_lines import JsonLines, TopClasses
from latpred.pipeline.frames.outputs import OutputFile
from latpred.pipeline.reports import RunReport
from latpred.pipeline.running_pipeline import RunningPipeline
from latpred.pipeline.sample_sizes import encodings_of
from latpred.pipeline.stages import checking
from latpred.pipeline.stages.checking import Verification
from latpred.pipeline.trial import run_trial

_USUAL_FRAMES, _VERIFIED_FRAMES = 100, 16
_REREAD_S = 1
STDOUT = Path("-")


@dataclass(frozen=True)
class RunSettings:
    """Which frames to run, and where their outputs go."""

    inputs: Sequence[Path]
    frames: int | None
    is_endless: bool
    frame_rate: float | None
    is_photographic: bool  # whether random frames should look like images to an encoding
    out: Path | None
    top: TopClasses | None
    verify: bool

    @property
    def writes_lines(self) -> bool:
        return self.out is not None and self.out.suffix.lower() != ".npz"


def benchmark(
    pipeline: RunningPipeline, settings: RunSettings, on_frame: Callable[[int | None], None]
) -> RunReport:
    """Stream frames, and time the throughput and the latency."""
    splitter, frame_rate, verify = pipeline.config.splitter, settings.frame_rate, settings.verify
    reader = pipeline.reader
    most = (
        None
        if settings.is_endless
        else settings.frames or (None if settings.inputs else _USUAL_FRAMES)
    )
    total = None if settings.is_endless else most or reader.count(settings.inputs)
    sources: deque[str | None] = deque()  # of the frames under way
    kept: list[Frame] = []
    with ExitStack() as stack:
        outputs = [splitter.file.tensors[name] for name in splitter.outputs]
        saved = lines = None
        if settings.writes_lines:
            path = None if settings.out == STDOUT else settings.out
            lines = stack.enter_context(
                closing(JsonLines(path, outputs, settings.top, settings.is_endless))
            )
        elif settings.out:
            containers = [x.name for x in outputs if x.container]
            saved = stack.enter_context(closing(OutputFile(settings.out, containers)))

        def stream() -> Iterator[Inputs]:
            named = islice(_frames(pipeline, settings), most)
            for source, frame in paced(named, frame_rate) if frame_rate else named:
                if lines and not lines.is_read:
                    return
                sources.append(source)
                yield frame

        def take(frame: Frame) -> None:
            source = sources.popleft()
            if saved:
                saved.add(frame.outputs)
            if lines:
                lines.add(source, frame.outputs)
            if verify and len(kept) < (_VERIFIED_FRAMES if settings.inputs else RANDOM_FRAMES):
                kept.append(frame)
            on_frame(total)

        trial = run_trial(pipeline.coordinator, stream(), take)
        if saved:
            saved.save()
    plan, warnings = pipeline.plan, list(splitter.warnings)
    if pipeline.coordinator.stopper.is_stopping:
        warnings.append(
            f"The run was stopped after {trial.frames} frames. Its latency is the least of theirs."
        )
    verification = _verified(pipeline, kept) if verify else None
    warnings += checking.agreement_warnings(verification)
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
        verification=verification,
        plan=plan,
        warnings=tuple(dict.fromkeys((*plan.warnings, *warnings))),
        emulated=bool(pipeline.config.emulated_links),
        skipped=reader.skipped,
        slowdowns=dict(sorted(pipeline.coordinator.slowdowns.items())),
        own_cpu_ms=trial.own_cpu_ms,
    )


def _verified(pipeline: RunningPipeline, frames: Sequence[Frame]) -> Verification:
    config = pipeline.config
    tensors = config.splitter.inputs
    pairs = [
        (random_frame(tensors, x.inputs) if isinstance(x.inputs, int) else x.inputs, x.outputs)
        for x in frames
        if not isinstance(x.inputs, Context)
    ]
    runtime = config.targets[next(iter(pipeline.coordinator.placement.values()))].runtime
    names = {**pipeline.plan.encodings, **(config.encodings or {})}  # of the last and first plans
    encodings = encodings_of(names, config.splitter.file.graph, config.cluster.preprocessing)
    return checking.verify(config.splitter, runtime, pairs, encodings)


def _frames(
    pipeline: RunningPipeline, settings: RunSettings
) -> Iterator[tuple[str | None, Inputs]]:
    """Each with its source. They repeat unless the run is for all of the inputs once."""
    reader = pipeline.reader
    if not settings.inputs:
        # The source makes only plain numbers itself.
        is_seeded = not settings.is_photographic and all(
            map(can_cross, pipeline.config.splitter.inputs)
        )
        random: Iterable[Inputs] = (
            range(RANDOM_FRAMES) if is_seeded else reader.random(settings.is_photographic)
        )
        yield from ((None, frame) for frame in cycle(random))
    has_read = False
    while not pipeline.coordinator.pool.is_closing:
        sample = None
        for sample in reader.frames(settings.inputs):
            has_read = True
            yield sample.source, sample.arrays
        if sample is None and settings.is_endless and has_read:
            time.sleep(_REREAD_S)  # a camera may be rewriting its one file
        elif sample is None:
            why = ", so all were skipped" * bool(reader.skipped)
            raise UsageError(f"The inputs hold no frame that can be read{why}. Check --inputs.")
        if not (settings.frames or settings.is_endless):
            return
