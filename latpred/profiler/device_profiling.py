"""One run of `latpred profile`: holds the device, and makes or extends its profile."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from latpred.device.connection import Consent, connect
from latpred.device.registry import Address, check_has_agent, exclusive_use
from latpred.device.runner import LoadedRunner
from latpred.fusion.rules import EvidenceKind
from latpred.loading.models import Model
from latpred.profiler.missing import add_missing_kernels
from latpred.profiler.profiling import make_profile
from latpred.profiler.progress import Progress
from latpred.profiler.slowdown.load_profiling import IDLE_SHARE, add_load_model, profile_to_add_to
from latpred.profiler.slowdown.refreshing import profile_to_refresh, refresh
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import open_store
from latpred.profiles import library
from latpred.profiles.load_file import check_load_replaceable
from latpred.profiles.profile import Profile, ProfileSummary, summary_of
from latpred.profiles.target import Target


@dataclass(frozen=True)
class ProfilingOptions:
    started: float  # on the monotonic clock: the budget covers the whole command
    seconds: float
    fresh: bool
    under_load: bool
    evidence: EvidenceKind | None  # by default the best that the target offers
    own_models: Sequence[Model]
    refresh: bool = False
    missing_from: Profile | None = None  # to which only the own models' kernels are added


def profile_device(
    target: Target,
    address: Address,
    options: ProfilingOptions,
    consent: Consent,
    progress: Progress,
) -> ProfileSummary:
    if options.under_load:
        check_has_agent(target.device, address)
        check_load_replaceable(target.folder)
    evidence = options.evidence or ("timing" if target.is_black_box else "executed")
    refreshed = profile_to_refresh(target) if options.refresh else None
    questions, failures = [], []

    def may_install(question: str) -> bool:
        questions.append(question)
        return consent(question)

    with exclusive_use(target.device), connect(target, address, may_install) as runner:
        deadline = Deadline((time.monotonic() if questions else options.started) + options.seconds)
        with (
            open_store(target.folder, runner.platform, options.fresh) as store,
            progress.timed(deadline.left_s) as report,
        ):
            own, under_load = options.own_models, options.under_load
            adds_only = under_load and not (options.fresh or own or options.evidence)
            made = profile_to_add_to(target, runner) if adds_only else None
            if (lacking := options.missing_from) is not None:
                lacking.record.check_platform(runner.platform)
                failures = add_missing_kernels(lacking, own, runner, store, deadline, report)
            elif refreshed is not None:
                refresh(made := refreshed, runner, store, deadline, report)
            elif made is None:
                idle = deadline.within(IDLE_SHARE * deadline.left_s) if under_load else deadline
                made = make_profile(target, runner, store, idle, evidence, report, own)
            if under_load:
                add_load_model(
                    target, cast(Profile, made), cast(LoadedRunner, runner), store, deadline, report
                )
    summary = summary_of(library.open_profile(library.Entry(target, target.folder)), target.folder)
    return replace(summary, warnings=tuple(failures)) if options.missing_from else summary
