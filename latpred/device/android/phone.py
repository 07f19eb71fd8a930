"""Runs models on a phone."""

import hashlib
import re
import shlex
import time
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from latpred.agent.measure.core_kinds import Core, kinds_of
from latpred.agent.measure.random_data import with_appended_weights
from latpred.device.android.adb import Adb
from latpred.device.android.benchmark_model import (
    PROVIDERS,
    check_target,
    flags_for,
    model_flags,
    parse_output,
)
from latpred.device.runner import Effort, Health, LoopSetting, Turns, Visit
from latpred.device.writing import written
from latpred.errors import DeviceError, MeasurementError, MeasurementTimeoutError
from latpred.graph.structure import Graph
from latpred.loading.models import Model, load_model
from latpred.profiles.platform import Platform, Setup
from latpred.profiles.target import Target
from latpred.scratch import ScratchFolder

_FOLDER = "/data/local/tmp/latpred"
_PROGRAM = f"{_FOLDER}/benchmark_model"
_CPUS = "/sys/devices/system/cpu"
_FACTS = (
    "echo chip=$(getprop ro.product.model) $(getprop ro.soc.model); cat /proc/meminfo; "
    f"grep -H . {_CPUS}/cpu*/cpufreq/scaling_governor 2>/dev/null; "
    f"echo disk=$(df -k {_FOLDER} | tail -n 1); echo cores=$(nproc); "
    f"grep -H . {_CPUS}/cpu*/cpufreq/cpuinfo_max_freq"
)
_NEXT = "@latpred next"
_BATTERY_LIMIT_C = 43.0  # only a guide: Android's own thermal status says when it throttles
_HEALTH_FRESH_S = 5.0
_LEAST_TURN_S = 0.003
_TOO_SHORT_MS = 0.05  # for whole microseconds, so that the mean says more than the least
_START_S = 2.0  # that a run may need on top of its model's time, as when a GPU compiles it


class PhoneRunner:
    def __init__(self, target: Target, adb: Adb, program: str | None) -> None:
        """Set the phone up for measuring."""
        check_target(target)
        if program is None or not Path(program).is_file():
            raise DeviceError(
                "A phone needs LiteRT's benchmark_model program. Download the Android build for "
                "its CPU from LiteRT's page on measuring speed, and add --benchmark-model FILE."
            )
        self.target, self._adb = target, adb
        self._pushed: OrderedDict[Graph, tuple[str, int]] = OrderedDict()
        self._numbers = count()
        self._health, self._health_at = Health(), -_HEALTH_FRESH_S
        try:
            self._set_up(Path(program))
        except BaseException:
            self.close()
            raise

    def _set_up(self, program: Path) -> None:
        self._adb.shell(f"rm -rf {_FOLDER}; mkdir -p {_FOLDER}")  # a killed run may have left it
        self._adb.push(program, _PROGRAM)
        facts = self._adb.shell(f"chmod 755 {_PROGRAM}; {_FACTS}")

        def fact(pattern: str) -> str:
            return next(iter(re.findall(pattern, facts, re.MULTILINE)), "").strip()

        with program.open("rb") as file:
            version = f"build {hashlib.file_digest(file, 'sha256').hexdigest()[:8]}"
        self.platform = Platform(version, fact(r"^chip=(.*)") or "an Android phone")
        self.setup = Setup(
            package="benchmark_model",
            providers=tuple(PROVIDERS),
            cores=int(fact(r"^cores=(\d+)") or 1),
            memory_bytes=int(fact(r"MemAvailable: *(\d+)") or 1 << 20) << 10,
            disk_bytes=int(fact(r"^disk=\S+ \d+ \d+ (\d+)") or 1 << 20) << 10,
            total_memory_bytes=int(fact(r"MemTotal: *(\d+)") or 0) << 10 or None,
        )
        speeds = re.findall(r"cpu(\d+)/cpufreq/cpuinfo_max_freq:(\d+)", facts)
        kinds = kinds_of({int(core): Core(speed=int(khz)) for core, khz in speeds})
        pinning, core = self._pin(kinds)
        self._prefix = [*pinning, _PROGRAM]
        governor = fact(rf"cpu{core}/cpufreq/scaling_governor:(.*)")
        self.setup = replace(self.setup, governor=governor or None)
        try:
            self.time(load_model("zoo:lenet"), Effort(1, 0, 0), 60)
        except MeasurementError as error:
            raise DeviceError(
                f"Cannot start the runtime on {self.target}: {error}. Check that "
                "--benchmark-model is the Android build for this phone's CPU"
                f"{', or leave out --provider' if self.target.provider != 'cpu' else ''}."
            ) from error

    def _pin(self, kinds: list[list[int]]) -> tuple[list[str], int]:
        """The words that keep a command on its cores, and one of those cores.

        A phone may refuse its best cores. Times from others are named so, and never pooled.
        """
        if not kinds:
            return [], 0
        threads, every = self.target.threads or 1, [core for kind in kinds for core in kind]
        # Each kind that has enough cores, and only then a mixture.
        tried = [kind[:size] for kind in kinds if len(kind) >= threads for size in (threads, None)]
        tried += [every[:size] for size in range(min(threads, len(every)), len(every) + 1)]
        masks = {_mask(cores): cores for cores in tried}
        tries = " || ".join(f"taskset {mask} echo took={mask}" for mask in masks)
        taken = re.findall(r"^took=(\w+)", self._adb.shell(tries), re.MULTILINE)[:1]
        used = set(masks[taken[0]] if taken else every)
        self.setup = replace(self.setup, mixes_cores=not any(used <= set(x) for x in kinds))
        if taken != [_mask(every[:threads])]:
            where = f"core mask {taken[0]}" if taken else "any core"
            self.platform = replace(self.platform, cpu=f"{self.platform.cpu} (on {where})")
        return ["taskset", *taken] if taken else [], max(used)

    def close(self) -> None:
        with suppress(DeviceError):
            self._stop_runs()
            self._adb.shell(f"rm -rf {_FOLDER}")

    def health(self) -> Health:
        printed = self._adb.shell("dumpsys battery; dumpsys thermalservice")
        tenths = re.search(r"^ *temperature: (\d+)", printed, re.MULTILINE)
        throttled = re.search(r"Thermal Status: [1-9]", printed) is not None
        self._health = Health(int(tenths[1]) / 10 if tenths else None, _BATTERY_LIMIT_C, throttled)
        self._health_at = time.monotonic()
        return self._health

    def time(self, model: Model, effort: Effort, timeout_s: float) -> Visit:
        """The time of the whole model."""
        model = model.runnable_on(self.target.runtime)
        command = self._command(self._on_phone(model), effort) + model_flags(model)
        timing = parse_output(self._run(shlex.join(command), timeout_s), self.target.provider)
        times_ms, health = tuple(vars(timing).values()), self._recent_health()
        return Visit(times_ms, health=health, mean_ms=timing.mean_ms, summarised=True)

    def time_loop(
        self, model: Model, setting: LoopSetting, effort: Effort, timeout_s: float
    ) -> Visit:
        """`benchmark_model` never waits for calm. A phone has no agent to make a setting."""
        return self.time(model, effort, timeout_s)

    def time_each(
        self, graphs: Sequence[Graph], turns: int, effort: Effort, timeout_s: float
    ) -> Turns:
        """One push and one script, because each call of adb takes longer than a kernel."""
        effort = replace(effort, seconds=max(effort.seconds, _LEAST_TURN_S))
        commands = {}
        with ScratchFolder() as scratch:
            batch = Path(scratch) / "batch"
            batch.mkdir()
            for index, graph in enumerate(graphs):
                with suppress(MeasurementError):
                    (batch / f"{index}.tflite").write_bytes(_file_of(Model(graph.name, graph)))
                    commands[index] = self._command(f"{_FOLDER}/batch/{index}.tflite", effort)
            lines = [f"echo {_NEXT}; {shlex.join(command)}\n" for command in commands.values()]
            (batch / "run.sh").write_bytes("".join(lines * turns).encode())
            self._adb.push(batch, _FOLDER)
        timeout_s += _START_S * len(lines) * turns * (self.target.provider != "cpu")
        printed = self._run(f"sh {_FOLDER}/batch/run.sh", timeout_s)
        self._adb.shell(f"rm -rf {_FOLDER}/batch")  # not before: a dropped run is tried again
        times: list[list[float]] = [[] for _ in graphs]
        for index, part in zip([*commands] * turns, printed.split(_NEXT)[1:], strict=False):
            with suppress(MeasurementError):
                timing = parse_output(part, self.target.provider)
                short = timing.least_ms < _TOO_SHORT_MS
                times[index].append(timing.mean_ms if short else timing.least_ms)
        return Turns(tuple(map(tuple, times)), health=self._recent_health())

    def _command(self, path: str, effort: Effort) -> list[str]:
        return [*self._prefix, f"--graph={path}", *flags_for(self.target, effort)]

    def _run(self, script: str, timeout_s: float) -> str:
        try:
            return self._adb.shell(script, timeout_s + _START_S)
        except MeasurementTimeoutError:
            self._stop_runs()
            raise

    def _stop_runs(self) -> None:
        # The brackets keep the pattern from matching the shell that holds it.
        self._adb.shell(f"pkill -f {shlex.quote(_FOLDER + '/[b]')}")

    def _recent_health(self) -> Health:
        stale = time.monotonic() - self._health_at > _HEALTH_FRESH_S
        return self.health() if stale else self._health

    def _on_phone(self, model: Model) -> str:
        """A model stays there for its next visit while there is room."""
        if model.graph not in self._pushed:
            size, room = model.graph.weight_bytes, min(self.setup.disk_bytes // 4, 2 << 30)
            while self._pushed and size + sum(x[1] for x in self._pushed.values()) > room:
                self._adb.shell(f"rm -f {self._pushed.popitem(last=False)[1][0]}")
            path = f"{_FOLDER}/{next(self._numbers)}.tflite"
            if model.format == "tflite" and isinstance(model.original, Path):
                self._adb.push(model.original, path)
            else:
                with ScratchFolder() as scratch:
                    (Path(scratch) / "model.tflite").write_bytes(_file_of(model))
                    self._adb.push(Path(scratch) / "model.tflite", path)
            self._pushed[model.graph] = path, size
        self._pushed.move_to_end(model.graph)
        return self._pushed[model.graph][0]


def _mask(cores: Sequence[int]) -> str:
    return f"{sum(1 << core for core in cores):x}"


def _file_of(model: Model) -> bytes:
    file = written(model.in_format("tflite"))
    return with_appended_weights(file.data, file.appended)
