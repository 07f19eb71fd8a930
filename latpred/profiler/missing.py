"""Times the kernels of a user's models that a profile does not know well, and adds them to it."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import cast

from latpred.device.runner import Effort, Runner, TracingRunner, Visit
from latpred.errors import DeviceError, MeasurementError, ModelError
from latpred.fusion.kernel import Kernel
from latpred.fusion.search import Grouping, find_kernels
from latpred.loading.models import Model
from latpred.predictors.features import describe_kernels
from latpred.predictors.timed_kernels import MOST_TIMED_KERNELS, TimedKernel, key_of
from latpred.profiler.pieces import cut_out
from latpred.profiler.progress import Report
from latpred.profiler.samples import kernel_times
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.protocol import MODEL_TIMEOUT_S, WHOLE_EFFORT
from latpred.profiler.timing.store import Role, Store
from latpred.profiles.methods import times_by_kernel
from latpred.profiles.profile import Profile
from latpred.profiles.profile_files import save_record
from latpred.scratch import ScratchFolder

_TRACE_EFFORT = Effort(runs=3, seconds=0.1, patience_s=0.1)
_SECONDS_FOR_A_MODEL = 8.0  # long enough to meet a calm moment
_MOST_ROUNDS = 40
_LONGEST_TRACED_MS = 1000.0  # of the known kernels. Past it, the others are cut out.

Times = Mapping[Kernel, float]


def add_missing_kernels(
    profile: Profile,
    models: Sequence[Model],
    runner: Runner,
    store: Store,
    deadline: Deadline,
    report: Report,
) -> list[str]:
    """Gives a warning for each model whose kernels could not all be timed."""
    record, target, failures = profile.record, profile.record.target, []
    speed = record.slowdown.best if record.slowdown else 1.0
    for index, given in enumerate(models):
        model = given.in_format(target.format).for_runtime(target.runtime)
        seconds = min(deadline.left_s / (len(models) - index), _SECONDS_FOR_A_MODEL)
        timing = _Timing(model, given, replace(profile, record=record), runner)
        if timing.wanted and deadline.left_s <= 0 < index:
            failures.append(
                f"Time ran out before {given.name} and any later models. Run the command again."
            )
            break
        for times in timing.rounds(deadline.within(seconds)):
            report("Timing the missing kernels", given.name)
            for kernel, ms in times.items():
                name = json.dumps([key_of(kernel), kernel.label, int(kernel.macs)])
                store.record(Role.KERNEL, name, Visit((ms / speed,)))
        if timing.failures:
            kernel, cause = next(iter(timing.failures.items()))
            failures.append(
                f"{given.name}: {len(timing.failures)} kernel(s) could not be timed. Check its "
                f"--shape and --value. The first is {kernel.label}: {cause}"
            )
        record = replace(record, timed_kernels=stored_kernels(store, record.timed_kernels))
    if record.timed_kernels != profile.record.timed_kernels:
        save_record(record, profile.checksum, target.folder)
    elif failures:
        raise DeviceError(failures[0])
    return failures


def stored_kernels(store: Store, earlier: Mapping[str, TimedKernel]) -> dict[str, TimedKernel]:
    """Each at its least time. An imported profile has `earlier` ones without their measurements."""
    found = dict(earlier)
    for count in store.tallies(Role.KERNEL):
        key, label, macs = json.loads(count.name)
        least_ms = min(min(visit.whole_ms) for visit in store.visits(Role.KERNEL, count.name))
        found[key] = TimedKernel(label, macs, least_ms)
    return dict(list(found.items())[-MOST_TIMED_KERNELS:])


class _Timing:
    """Inside its model where the runtime allows, since a kernel there gets its real inputs."""

    def __init__(self, model: Model, given: Model, profile: Profile, runner: Runner) -> None:
        self._model, self._runner = replace(model, options=given.options), runner
        self._call_ms = profile.record.correction.call_ms
        self._grouping: Grouping = find_kernels(model.graph, profile.record.rules)
        times, _ = times_by_kernel(self._grouping, describe_kernels(self._grouping), profile)
        self._known_ms = sum(x.latency_ms for x in times if not x.is_doubtful)
        alike = defaultdict(list)
        for kernel, time in zip(self._grouping.kernels, times, strict=False):
            if time.is_doubtful:
                alike[key_of(kernel)].append(kernel)
        self.wanted = {kernels[0]: kernels for kernels in alike.values()}
        self.failures: dict[Kernel, str] = {}

    def rounds(self, deadline: Deadline) -> Iterator[Times]:
        if not self.wanted:
            return
        if not self._runner.target.is_black_box and self._known_ms < _LONGEST_TRACED_MS:
            try:
                yield from _repeated(self._traced, deadline)
                return
            except MeasurementError:
                pass  # a runtime cannot trace every model, such as one with branches
        with ScratchFolder() as folder:
            pieces = cut_out(self._model, [x for x in self.wanted if x.layers], Path(folder))
            yield from _repeated(lambda: self._timed_alone(pieces), deadline)

    def _traced(self) -> Times:
        runner = cast(TracingRunner, self._runner)
        visit = runner.trace(self._model, _TRACE_EFFORT, MODEL_TIMEOUT_S)
        traced = kernel_times(self._grouping, [visit], [1.0])
        if not (total_ms := sum(traced.values())):
            raise MeasurementError("its trace shows none of its layers")
        # Tracing slows the kernels. The untraced runs tell by how much.
        scale = min(max(min(visit.whole_ms) - self._call_ms, 0) / total_ms, 1)
        return {
            first: scale * fmean(traced.get(kernel, 0.0) for kernel in kernels)
            for first, kernels in self.wanted.items()
        }

    def _timed_alone(self, pieces: Mapping[Kernel, Model | ModelError]) -> Times:
        times = {}
        for kernel, piece in pieces.items():
            if isinstance(piece, ModelError):
                self.failures[kernel] = str(piece)
            elif kernel not in self.failures:
                try:
                    visit = self._runner.time(piece, WHOLE_EFFORT, MODEL_TIMEOUT_S)
                    times[kernel] = max(min(visit.whole_ms) - self._call_ms, 0)
                except MeasurementError as error:
                    self.failures[kernel] = str(error)
        return times


def _repeated(one_round: Callable[[], Times], deadline: Deadline) -> Iterator[Times]:
    for _ in range(_MOST_ROUNDS):
        before_s = deadline.left_s
        yield one_round()
        if deadline.left_s < before_s - deadline.left_s:
            return
