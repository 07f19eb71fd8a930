"""Making a profile, and finding out why that fails."""

import os
import time
from collections.abc import Iterable
from typing import cast, get_args

from latpred.api.batches import for_each, several
from latpred.api.targets import Install, consent_of, usual_target
from latpred.device.connection import Route, connect
from latpred.device.registry import Address, check_has_agent, exclusive_use
from latpred.device.runner import LoadedRunner
from latpred.errors import UsageError, suggest
from latpred.formats.options import Shapes, Values, input_options
from latpred.fusion.rules import EvidenceKind
from latpred.loading.folders import with_folders_opened
from latpred.loading.models import Model, ModelLike
from latpred.profiler.diagnosis import Check, diagnose
from latpred.profiler.own_models import sample_of
from latpred.profiler.timing.budget import Deadline
from latpred.profiler.timing.store import open_store
from latpred.profiles import library
from latpred.profiles.load_file import check_load_replaceable
from latpred.profiles.profile import ProfileSummary, summary_of
from latpred.profiles.target import RUNTIMES, Target, TargetQuery
from latpred.quantities import parse_duration

LEAST_BUDGET_S = 5


def profile(
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    training: bool = False,
    budget: str | float = "10m",
    fresh: bool = False,
    under_load: bool = False,
    evidence: str | None = None,
    models: Iterable[ModelLike] = (),
    shapes: Shapes = None,
    values: Values = None,
    host: str | None = None,
    port: int | None = None,
    ssh_config: str | os.PathLike[str] | None = None,
    python: str | None = None,
    install: Install = False,
    adb: str | None = None,
    benchmark_model: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> ProfileSummary:
    """Measure `device` for `budget` of wall time, adding to what was measured before.

    With `models`, or folders of them, it concentrates on their kernels. With `under_load`, it
    learns how load slows the device, after making a profile if there is no finished one.
    """
    start = time.monotonic()
    from latpred.profiler.load_profiling import IDLE_SHARE, add_load_model, profile_to_add_to
    from latpred.profiler.profiling import make_profile
    from latpred.report.progress import timed_progress

    route = Route(host, port, ssh_config, python, adb, benchmark_model)
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    target, address = _resolve(device, query, route)
    if target.trains and (under_load or evidence or models or address.adb):
        raise UsageError(
            "Training is profiled on this machine or over SSH, and without --under-load, "
            "--evidence and --for. Leave those out."
        )
    seconds = parse_duration(budget, "--budget", LEAST_BUDGET_S)
    kind, installed = _evidence_for(target, evidence), []
    own = _own_models(models, shapes, values)
    if under_load:
        check_has_agent(target.device, address)
        check_load_replaceable(target.folder)

    def may_install(question: str) -> bool:
        installed.append(consent_of(install, progress)(question))
        return installed[-1]

    with exclusive_use(target.device), connect(target, address, may_install) as runner:
        deadline = Deadline((time.monotonic() if installed else start) + seconds)
        with (
            open_store(target.folder, runner.platform, fresh) as store,
            timed_progress(deadline.left_s, progress) as report,
        ):
            adds_only = under_load and not (fresh or own or evidence)
            made = profile_to_add_to(target, runner) if adds_only else None
            if made is None:
                idle = deadline.within(IDLE_SHARE * deadline.left_s) if under_load else deadline
                made = make_profile(target, runner, store, idle, kind, report, own)
            if under_load:
                add_load_model(target, made, cast(LoadedRunner, runner), store, deadline, report)
    return summary_of(library.open_profile(library.Entry(target, target.folder)), target.folder)


def doctor(
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    host: str | None = None,
    port: int | None = None,
    ssh_config: str | os.PathLike[str] | None = None,
    python: str | None = None,
    install: Install = False,
    adb: str | None = None,
    benchmark_model: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> list[Check]:
    """Check the connection, each runtime, the machine and the profiles."""
    route = Route(host, port, ssh_config, python, adb, benchmark_model)
    target, address = _resolve(device, TargetQuery.parse(device, runtime, provider, threads), route)
    one_runtime = runtime or provider or python or install or address.adb
    every = [Target(target.device, name, threads=target.threads) for name in RUNTIMES]
    with exclusive_use(target.device):
        consent = consent_of(install, progress)
        return diagnose(target.device, address, [target] if one_runtime else every, consent)


def _own_models(models: Iterable[ModelLike], shapes: Shapes, values: Values) -> list[Model]:
    given = [models] if isinstance(models, str | os.PathLike) else several(models)
    chosen = sample_of(list(with_folders_opened(given)))
    if (shapes or values) and not chosen:
        raise UsageError("--shape and --value describe a model. Name it with --for.")
    loaded = for_each(chosen, input_options(shapes, values), lambda model: model, "raise")
    return [model for model in loaded if isinstance(model, Model)]


def _resolve(typed_name: str, query: TargetQuery, route: Route) -> tuple[Target, Address]:
    address = route.address_for(typed_name, query.with_defaults().runtime)
    return usual_target(query, address), address


def _evidence_for(target: Target, evidence: str | None) -> EvidenceKind:
    evidence = evidence or ("timing" if target.is_black_box else "executed")
    if evidence not in get_args(EvidenceKind):
        raise UsageError(
            f"Unknown evidence '{evidence}'. {suggest(evidence, get_args(EvidenceKind))}"
        )
    if evidence == "executed" and target.is_black_box:
        raise UsageError(f"{target} is a black box, with only timing to go by. Drop --evidence.")
    return cast(EvidenceKind, evidence)
