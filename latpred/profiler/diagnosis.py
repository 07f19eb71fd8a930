"""What works on a device, what does not, and the command that fixes it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Literal

from latpred.device.connection import Consent, open_device
from latpred.device.registry import Address
from latpred.device.runner import Effort, Runner
from latpred.errors import LatpredError, MissingRuntimeError
from latpred.loading.models import load_model
from latpred.profiler.timing.cooling import describe_heat, health_warnings
from latpred.profiles import library
from latpred.profiles.platform import Platform
from latpred.profiles.profile import ProfileRecord
from latpred.profiles.target import Target

_SMALL_MEMORY_BYTES, _SMALL_DISK_BYTES = 200 << 20, 100 << 20
_KIND_OF_CORE = re.compile(r"\([^()]*\bcores?\b[^()]*\)$")  # as in "(fastest cores)"
Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Check:
    """Unless all is well, `detail` ends with the remedy."""

    name: str
    status: Status
    detail: str


def diagnose(
    device: str, address: Address, targets: Sequence[Target], may_install: Consent
) -> list[Check]:
    """Of several runtimes, one that works is enough."""
    way = f"adb, {address.adb}" if address.adb else f"SSH, {address.host}"
    checks, platforms = [], dict[Target, Platform]()
    try:
        with open_device(device, address) as start:
            checks.append(
                Check("connection", "ok", way if address.adb or address.host else "local")
            )
            for target in targets:
                checks += _try_runtime(target, lambda t: start(t, may_install), platforms)
    except LatpredError as error:
        checks.append(Check("connection", "failed", str(error)))
    if not platforms:
        checks = [Check(c.name, "failed", c.detail) if c.status != "ok" else c for c in checks]
    return [*checks, *_profiles(device, platforms, targets[0])]


def _try_runtime(
    target: Target, start: Callable[[Target], Runner], platforms: dict[Target, Platform]
) -> list[Check]:
    try:
        with closing(start(target)) as runner:
            runner.time(load_model("zoo:lenet"), Effort(1, 0, 0), 120)
            setup, version = runner.setup, runner.platform.runtime_version
            detail = (
                f"{setup.package} {version} ran a model. Providers: {', '.join(setup.providers)}"
            )
            machine = [] if platforms else list(_machine(runner))
    except LatpredError as error:
        is_absent = isinstance(error, MissingRuntimeError)
        return [Check(target.runtime, "warning" if is_absent else "failed", str(error))]
    platforms[target] = runner.platform
    return [*machine, Check(target.runtime, "ok", detail)]


def _thread_warnings(runner: Runner) -> list[str]:
    threads, cores = runner.target.threads or 1, runner.setup.cores
    text = f"{threads} threads share {cores} core(s), which slows them. Use --threads {cores}."
    return [text] if threads > cores else runner.setup.core_warnings()


def _machine(runner: Runner) -> Iterator[Check]:
    setup, health = runner.setup, runner.health()
    cpu, crowded = f"{runner.platform.cpu}, {setup.cores} core(s)", _thread_warnings(runner)
    yield Check("cpu", "warning" if crowded else "ok", ". ".join([cpu, *crowded]))
    for name, free, least, remedy in (
        ("memory", setup.memory_bytes, _SMALL_MEMORY_BYTES, "Close other programs there."),
        ("disk", setup.disk_bytes, _SMALL_DISK_BYTES, "Free some space in its temporary folder."),
    ):
        text = f"{free / 1e6:,.0f} MB free"
        yield (
            Check(name, "ok", text)
            if free >= least
            else Check(name, "warning", f"{text}. {remedy}")
        )
    if setup.governor == "powersave":
        yield Check(
            "governor",
            "warning",
            "powersave may hold the clock down. For full speed, run there: echo performance | "
            "sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor",
        )
    else:
        yield Check("governor", "ok", setup.governor or "none is shown")
    troubles = " ".join(health_warnings([health]))
    heat = troubles or describe_heat(health) or "no sensor"
    yield Check("temperature", "warning" if troubles else "ok", heat)


def _profiles(device: str, platforms: dict[Target, Platform], first: Target) -> Iterator[Check]:
    found = library.entries(device)
    if not found:
        command = next(iter(platforms), first).profile_command
        yield Check("profile", "warning", f"There is none yet. Run: {command}")
    for entry in found:
        try:
            profile = library.open_profile(entry)
        except LatpredError as error:
            yield Check("profile", "failed", str(error))
            continue
        troubles = profile.caveats()
        if other := _outdated_parts(profile.record, platforms):
            troubles.append(f"It is for {' and '.join(other)}. Run: {entry.target.profile_command}")
        detail = " ".join([f"{entry.target}.", *troubles])
        yield Check("profile", "warning" if troubles else "ok", detail)


def _outdated_parts(record: ProfileRecord, platforms: dict[Target, Platform]) -> list[str]:
    """The profile's CPU and runtime version, where the device is known to have others now."""
    tried = next((x for x in platforms if x.build == record.target.build), None)
    if tried is None or not record.measured:
        return []
    then, now = record.platform, platforms[tried]
    # Another number of threads may run on another kind of core, which the CPU's name includes.
    has_kinds = any(_KIND_OF_CORE.search(x.cpu) for x in (then, now))
    cpus_compare = tried.threads == record.target.threads or not has_kinds
    parts = {
        then.cpu: cpus_compare and then.cpu != now.cpu,
        f"version {then.runtime_version}": then.runtime_version != now.runtime_version,
    }
    return [text for text, differs in parts.items() if differs]
