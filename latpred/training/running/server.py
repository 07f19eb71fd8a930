"""The server: it sets a run up, leads its rounds, tests the model and saves it."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from shlex import quote
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from latpred.errors import LatpredError, TrainingError, UsageError
from latpred.training.data_files import read_labelled
from latpred.training.history import Round, TrainingResult
from latpred.training.running import checkpoints
from latpred.training.running.channel import Channel
from latpred.training.running.checkpoints import CheckpointHeader
from latpred.training.running.client import STOP
from latpred.training.running.cutting import TorchTensorSpec, Traced, classes_of
from latpred.training.running.forecast import AUTO, Forecast, Forecaster
from latpred.training.running.job import TrainingJob
from latpred.training.running.parts import new_optimiser, parts_of
from latpred.training.running.rounds import SharedRound, central_round
from latpred.training.running.samples import Samples, open_samples, pooled
from latpred.training.running.watchdog import Watchdog
from latpred.training.shares import WHOLE

_DIVIDED = "Each client took only a share of its --data. If that is its own, add --shares all."


class Display(Protocol):
    def show_start(self, cut: str | None, epoch_seconds: float | None, folder: Path) -> None:
        """Show that training begins."""

    def show_progress(self, number: int, share: float) -> None:
        """Show how far a round is."""

    def show_round(self, done: Round) -> None:
        """Show a finished round."""


@dataclass(frozen=True)
class ServerConfig:
    """What only the server is told."""

    name: str
    test: Any
    epochs: int
    until: float | None
    folder: Path
    resumes: bool
    forecaster: Forecaster
    display: Display
    on_round: Callable[[Round], None] | None


class TrainingServer:
    def __init__(self, job: TrainingJob, config: ServerConfig, channels: Sequence[Channel]) -> None:
        """Start watching the clients."""
        self._job, self._config, self._channels = job, config, channels
        self._rounds: list[Round] = []
        self._samples_before = 0  # that the clients had done when this round began
        fleet = config.forecaster.fleet
        hosts = [f" ({x.name})" for x in fleet.clients] if fleet else [""] * len(channels)
        names = [f"Client {channel.peer}{hosts[channel.peer - 1]}" for channel in channels]
        self._watchdog = Watchdog(channels, names, job.timeout_s)

    def run(self) -> TrainingResult:
        is_finished = False
        try:
            self._set_up()
            while len(self._rounds) < self._config.epochs and not self._is_good_enough():
                self._round(len(self._rounds) + 1)
            self._watchdog.each(lambda channel: channel.send_number(STOP))
            is_finished = True
        except TrainingError as error:
            raise TrainingError(f"{error} {self._what_is_kept()}") from error
        finally:
            self._watchdog.close(is_finished)
        return self._result()

    def _set_up(self) -> None:
        job, config, forecaster = self._job, self._config, self._config.forecaster
        self._counts, self._spec = self._meet_clients() if self._channels else self._open_own_data()
        self._test, self._classes = self._test_set(), classes_of(job.module, self._spec)
        saved = checkpoints.read_checkpoint(config.folder) if config.resumes else None
        if saved and saved[0].cut and forecaster.cut == AUTO:
            forecaster = replace(forecaster, cut=saved[0].cut)
        traced = Traced(job.module, self._spec) if job.scheme.is_cut else None
        self._forecast: Forecast = forecaster.forecast(job, traced, self._spec, self._counts)
        cut = self._forecast.cut
        self._parts = parts_of(job.module, traced, job.scheme, cut, self._classes)
        heads = {name: x for name, x in self._parts.client.items() if name == "head"}
        self._trained = nn.ModuleDict({"model": job.module, **heads})
        self._header = CheckpointHeader(job.recipe, job.structure, cut, tuple(self._counts), ())
        if saved:
            self._resume(*saved)
        self._watchdog.each(
            lambda channel: channel.send_json({"cut": cut, "classes": self._classes})
        )
        new_optimiser(job.module, job.recipe)  # the first takes seconds to import its modules
        self._watchdog.each(Channel.receive_number)
        config.display.show_start(cut, self._forecast.epoch_seconds, config.folder)

    def _meet_clients(self) -> tuple[list[int], TorchTensorSpec]:
        greetings, job = self._watchdog.each(Channel.receive_json), self._job
        specs = [TorchTensorSpec.of_sample(said["shape"], said["dtype"]) for said in greetings]
        for number, said in enumerate(greetings, 1):
            if (said["recipe"], said["structure"]) != (asdict(job.recipe), job.structure):
                raise UsageError(
                    f"Client {number} has another model or other flags. Give all the same."
                )
            _check_spec(f"Client {number} has", specs[number - 1], specs[0])
        return [said["samples"] for said in greetings], specs[0]

    def _open_own_data(self) -> tuple[list[int], TorchTensorSpec]:
        own = [open_samples(source) for source in self._job.sources]
        for number, samples in enumerate(own, 1):
            _check_spec(f"Data set {number} has", samples.spec, own[0].spec)
        self._own = pooled(own)
        return [len(self._own)], self._own.spec

    def _test_set(self) -> Samples | None:
        """One that lies beside the samples is used only if those are not one client's own."""
        test, (first, *others) = self._config.test, self._job.sources
        if test is None and not others and isinstance(first, str | os.PathLike):
            path = Path(first).expanduser()
            test = read_labelled(path, "test", is_only_purpose=False) if path.exists() else None
        if test is None and self._config.until is not None:
            raise UsageError("--until needs a test set. Give one with --test.")
        if test is None:
            return None
        samples = open_samples(test, "test")
        _check_spec("The test set has", samples.spec, self._spec)
        return samples

    def _resume(self, saved: CheckpointHeader, tensors: Any) -> None:
        before, now = ({**vars(x.recipe), **vars(x)} for x in (saved, self._header))
        for key in (key for key in now if key not in ("recipe", "rounds", "format")):
            if before[key] != now[key]:
                what = (
                    "another model"
                    if key == "structure"
                    else f"{key} {before[key]}, not {now[key]}"
                )
                raise UsageError(
                    f"The checkpoint is for {what}. Give the same flags and data, or another --out."
                )
        try:
            self._trained.load_state_dict(tensors)
        except RuntimeError as error:
            raise UsageError("The checkpoint's weights are damaged. Give another --out.") from error
        self._rounds = list(saved.rounds)

    def _round(self, number: int) -> None:
        job, display, total = self._job, self._config.display, sum(self._counts)
        torch.manual_seed(hash((job.recipe.seed, number, 0)) % 2**63)
        before, began, done = self._traffic(), time.perf_counter(), 0

        def on_batch(samples: int) -> None:
            nonlocal done
            done += samples
            display.show_progress(number, done / total)

        def tick() -> None:
            display.show_progress(
                number, (sum(self._watchdog.samples_done.values()) - self._samples_before) / total
            )

        try:
            if self._channels:
                samples = dict(zip(self._channels, self._counts, strict=True))
                loss = SharedRound(job, self._parts, samples, number).run(self._watchdog, tick)
            else:
                loss = central_round(job, self._own, self._classes, number, on_batch)
            seconds, traffic = time.perf_counter() - began, (self._traffic() - before).tolist()
            accuracy = self._accuracy()
        except LatpredError:
            raise
        except Exception as error:  # the user's own code may raise anything
            raise TrainingError(f"The model failed: {type(error).__name__}: {error}.") from error
        if not all(tensor.isfinite().all() for tensor in self._trained.parameters()):
            raise TrainingError("A weight became NaN. Lower --learning-rate, and check the data.")
        self._samples_before += total
        self._save(Round(number, loss / total, accuracy, seconds, *traffic))

    def _save(self, done: Round) -> None:
        config, header = self._config, replace(self._header, rounds=(*self._rounds, done))
        config.folder.mkdir(parents=True, exist_ok=True)
        checkpoints.save_checkpoint(config.folder, header, self._trained)
        self._rounds.append(done)
        config.display.show_round(done)
        if config.on_round:
            config.on_round(done)

    def _traffic(self) -> Any:
        return np.array([(0, 0), *((x.received_bytes, x.sent_bytes) for x in self._channels)]).sum(
            axis=0
        )

    def _accuracy(self) -> float | None:
        if self._test is None:
            return None
        module = self._job.module.eval()
        with torch.no_grad():
            batches = self._test.batches(self._job.recipe, self._classes)
            right = sum(int((module(x).argmax(1) == labels).sum()) for x, labels in batches)
        module.train()
        return right / len(self._test)

    def _is_good_enough(self) -> bool:
        until = self._config.until
        return until is not None and any((x.accuracy or 0) >= until for x in self._rounds[-1:])

    def _what_is_kept(self) -> str:
        if not self._rounds:
            return "No round was finished."
        folder = quote(str(self._config.folder))
        return f"Round {len(self._rounds)} is saved. To go on, add: --out {folder} --resume"

    def _result(self) -> TrainingResult:
        config, forecast, rounds = self._config, self._forecast, self._rounds
        unsaved = checkpoints.save_model(config.folder, self._job.module, self._spec)
        untested = ["There is no test set, so no accuracy. Give one with --test."] * (
            self._test is None
        )
        job, is_here = self._job, config.forecaster.is_here
        is_divided = not is_here and len(job.sources) == 1 and job.recipe.shares != WHOLE
        return TrainingResult(
            model=config.name,
            scheme=self._job.recipe.scheme,
            cut=forecast.cut,
            samples=tuple(self._counts),
            epochs=len(rounds),
            accuracy=rounds[-1].accuracy,
            seconds=sum(x.seconds for x in rounds),
            predicted_seconds=forecast.epoch_seconds and forecast.epoch_seconds * len(rounds),
            bytes_up=sum(x.bytes_up for x in rounds),
            bytes_down=sum(x.bytes_down for x in rounds),
            predicted_bytes_up=forecast.bytes_up and forecast.bytes_up * len(rounds),
            predicted_bytes_down=forecast.bytes_down and forecast.bytes_down * len(rounds),
            rounds=tuple(rounds),
            path=config.folder,
            files=(checkpoints.WEIGHTS, *[checkpoints.ONNX] * (not unsaved)),
            warnings=(*forecast.warnings, *untested, *unsaved, *[_DIVIDED] * is_divided),
            module=self._job.module.eval(),
        )


def _check_spec(whose: str, spec: TorchTensorSpec, expected: TorchTensorSpec) -> None:
    if spec != expected:
        raise UsageError(
            f"{whose} samples of shape {spec.sample_shape} and type {spec.dtype_name}, but the "
            f"first are {expected.sample_shape} and {expected.dtype_name}. Prepare all alike."
        )
