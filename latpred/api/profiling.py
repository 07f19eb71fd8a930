"""Making a profile, and finding out why that fails."""

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias, cast, get_args

from latpred.api.batches import progress_of
from latpred.device.connection import Consent, Route
from latpred.device.registry import Address, exclusive_use
from latpred.device.target_choice import target_to_run, usual_target
from latpred.errors import UsageError, suggest
from latpred.files import path_of
from latpred.formats.options import InputOptions, Shapes, Values, input_options
from latpred.fusion.rules import EvidenceKind
from latpred.loading.batches import load_all, several
from latpred.loading.folders import with_folders_opened
from latpred.loading.models import Model, ModelLike
from latpred.predictors.statistic import parse_statistic
from latpred.profiler.diagnosis import Check, diagnose
from latpred.profiler.own_models import sample_of
from latpred.profiler.progress import Progress
from latpred.profiles.library import own_profile
from latpred.profiles.profile import ProfileSummary
from latpred.profiles.target import RUNTIMES, Target, TargetQuery
from latpred.quantities import parse_duration

LEAST_BUDGET_S, REFRESH_S = 5, 30
# True, False, or a function that gets the question and answers it.
Install: TypeAlias = bool | Consent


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
    refresh: bool = False,
    missing: bool = False,
    signature: str | None = None,
    from_times: str | os.PathLike[str] | None = None,
    like: str | None = None,
    statistic: str | None = None,
) -> ProfileSummary:
    """Measure a device so that models can be predicted for it, adding to earlier measurements.

    Args:
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        training: One training step in PyTorch instead of one inference.
        budget: The wall time of the whole call, such as `90s`. A refresh takes at most 30 s.
        refresh: Learn only the device's present speed and slowdown again, for a profile of yours.
        fresh: Start a new series of measurements. The old ones are kept, but not used.
        under_load: Learn how other work slows the device, after profiling it if that is needed.
        evidence: Detect fusion from the `executed` graph, or from `timing` alone.
        models: Models, or folders of them, on whose kernels to concentrate.
        missing: Only time the kernels of `models` that your profile does not know well, and add
            them to it. That takes some seconds for each model, and about 30 s at most.
        from_times: A CSV file with the columns `model` and `latency_ms`. The profile is then an
            estimate from those times alone, and needs no device.
        like: The device whose profile that estimate starts from. By default the most similar.
        statistic: Which of `best`, `mean` and `p90` those times are. The default is `mean`.
        signature: The signature of a TFLite file.
        shapes: The shapes of inputs with free dimensions, or the sizes of named dimensions.
        values: The values of inputs that decide a branch, a loop or a shape.
        host: The SSH destination, such as `pi@10.0.0.7`. It is remembered, as are the next five.
        port: The SSH port.
        ssh_config: An SSH config file to use in place of your own.
        python: The Python on the device that has the runtime.
        adb: The serial number of an Android phone.
        benchmark_model: LiteRT's `benchmark_model` program, built for that phone.
        install: Whether to install a private copy of a runtime that an SSH device lacks, or a
            function that gets the question and answers it.
        progress: Whether to show progress on stderr.
    """
    started = time.monotonic()
    from latpred.profiler.device_profiling import ProfilingOptions, profile_device

    route = Route(host, port, ssh_config, python, adb, benchmark_model)
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    if from_times is not None:
        if any((*vars(route).values(), refresh, fresh, under_load, evidence, models, missing)):
            raise UsageError(
                "--from-times reaches no device. Leave out --for, --refresh, --fresh, "
                "--under-load, --evidence, and the flags that say how to reach one."
            )
        inputs = input_options(shapes, values, signature)
        return _from_times(query, path_of(from_times, "CSV"), like, statistic, inputs)
    if like or statistic:
        raise UsageError("--like and --statistic describe --from-times FILE.csv. Add that.")
    target, address = _resolve(device, query, route)
    if refresh and (fresh or under_load or evidence or models or target.trains):
        raise UsageError(
            "--refresh only times the reference networks of an inference profile. Leave out "
            "--fresh, --under-load, --evidence, --for and --training."
        )
    if refresh:
        target = target_to_run(query, address, None)
    if target.trains and (under_load or evidence or models or address.adb):
        raise UsageError(
            "Training is profiled on this machine or over SSH, and without --under-load, "
            "--evidence and --for. Leave those out."
        )
    if missing and (not models or refresh or fresh or under_load or evidence):
        raise UsageError(
            "Give --missing with --for MODEL, and without --refresh, --fresh, --under-load and "
            "--evidence. It only times that model's unknown kernels."
        )
    seconds = parse_duration(budget, "--budget", LEAST_BUDGET_S)
    own = _own_models(models, input_options(shapes, values, signature))
    lacking = own_profile(query, own[0].format, "to add to") if missing and own else None
    target = lacking.record.target if lacking else target
    options = ProfilingOptions(
        started,
        min(seconds, REFRESH_S) if refresh or missing else seconds,
        fresh,
        under_load,
        _checked_evidence(target, evidence) if evidence else None,
        own,
        refresh,
        lacking,
    )
    shown = progress_of(progress)
    return profile_device(target, address, options, _consent_of(install, shown), shown)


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
    """Check a device's connection, runtimes, machine and profiles, with a remedy for each fault.

    Args:
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        host: The SSH destination, such as `pi@10.0.0.7`. It is remembered, as are the next five.
        port: The SSH port.
        ssh_config: An SSH config file to use in place of your own.
        python: The Python on the device that has the runtime.
        adb: The serial number of an Android phone.
        benchmark_model: LiteRT's `benchmark_model` program, built for that phone.
        install: Whether to install a private copy of a runtime that an SSH device lacks, or a
            function that gets the question and answers it.
        progress: Whether to show progress on stderr.
    """
    route = Route(host, port, ssh_config, python, adb, benchmark_model)
    target, address = _resolve(device, TargetQuery.parse(device, runtime, provider, threads), route)
    one_runtime = runtime or provider or python or install or address.adb
    every = [Target(target.device, name, threads=target.threads) for name in RUNTIMES]
    with exclusive_use(target.device):
        consent = _consent_of(install, progress_of(progress))
        return diagnose(target.device, address, [target] if one_runtime else every, consent)


def _from_times(
    query: TargetQuery, file: Path, like: str | None, statistic: str | None, inputs: InputOptions
) -> ProfileSummary:
    from latpred.profiles.known_latencies import read_known_latencies
    from latpred.profiles.times_profiling import profile_from_times

    if query.trains:
        raise UsageError("--from-times is for inference. Leave out --training.")
    wanted = parse_statistic(statistic or "mean")
    names, times_ms = zip(*read_known_latencies(file), strict=True)
    known = list(zip(load_all(names, inputs), times_ms, strict=True))
    return profile_from_times(query, known, file, like, wanted)


def _own_models(models: Iterable[ModelLike], options: InputOptions) -> list[Model]:
    given = [models] if isinstance(models, str | os.PathLike) else several(models)
    chosen = sample_of(list(with_folders_opened(given)))
    if (options.shapes or options.values or options.signature) and not chosen:
        raise UsageError("--shape, --value and --signature describe a model. Name it with --for.")
    return load_all(chosen, options)


def _consent_of(install: Install, progress: Progress) -> Consent:
    def answer(question: str) -> bool:
        agreed = install(question) if callable(install) else install
        if agreed:
            progress.note("Installing the runtime on the device. That can take a few minutes.")
        return agreed

    return answer


def _resolve(typed_name: str, query: TargetQuery, route: Route) -> tuple[Target, Address]:
    address = route.address_for(typed_name, query.with_defaults().runtime)
    return usual_target(query, address), address


def _checked_evidence(target: Target, evidence: str) -> EvidenceKind:
    if evidence not in get_args(EvidenceKind):
        raise UsageError(
            f"Unknown evidence '{evidence}'. {suggest(evidence, get_args(EvidenceKind))}"
        )
    if evidence == "executed" and target.is_black_box:
        raise UsageError(f"{target} is a black box, with only timing to go by. Drop --evidence.")
    return cast(EvidenceKind, evidence)
