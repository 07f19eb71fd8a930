"""A client: it trains on its own samples, and tells the server that it is alive."""

import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict

import torch

from latpred.errors import ConnectionLostError, LatpredError, TrainingError
from latpred.training.running.channel import HEARTBEAT, Channel, Transfer
from latpred.training.running.cutting import Traced
from latpred.training.running.job import TrainingJob
from latpred.training.running.parts import (
    Boundary,
    Parts,
    continue_backward,
    learn_from,
    new_optimiser,
    parts_of,
    set_state,
    specs_of,
    state_of,
)
from latpred.training.running.samples import Batch

STOP = 0  # in place of a round's number
FAILED, FINISHED = -1, -2  # in place of a heartbeat's count of samples
_HEARTBEAT_S = 0.5
_LEAST_PATIENCE_S = 30  # with the server
_BATCHES_UNDER_WAY = 2
_LONGEST_CAUSE = 450
_SERVER_STOPPED = "The server stopped, or the connection to it broke. See its message."


class Client:
    def __init__(self, job: TrainingJob, channel: Channel, number: int) -> None:
        """Prepare one client."""
        self._job, self._channel, self._number = job, channel, number
        self._samples_done = 0
        self._error: Exception | None = None
        self._cause: str | None = _SERVER_STOPPED  # until the work ends in another way

    def run(self) -> None:
        """This thread only keeps time: on macOS, Gloo wakes no wait when its peer is lost."""
        heartbeat = threading.Thread(target=self._report, daemon=True)
        heartbeat.start()
        patience_s, ticked = max(self._job.timeout_s, _LEAST_PATIENCE_S), time.monotonic()
        while heartbeat.is_alive():
            before, ticked = ticked, time.monotonic()
            if self._channel.silence_s(ticked - before) > patience_s:
                raise TrainingError(
                    f"Client {self._number}: The server gave no sign of life for {patience_s:g} s."
                )
            heartbeat.join(_HEARTBEAT_S)
        if self._cause is not None:
            raise TrainingError(f"Client {self._number}: {self._cause}")

    def _report(self) -> None:
        """Send heartbeats while the work lasts, and then how it ended."""
        # A new thread also gets new OpenMP threads, while those from before a fork are gone.
        work = threading.Thread(target=self._work, daemon=True)
        work.start()
        with suppress(ConnectionLostError):
            while work.is_alive():
                self._channel.send_number(self._samples_done, HEARTBEAT)
                work.join(_HEARTBEAT_S)
            if self._error is None:
                self._channel.send_number(FINISHED, HEARTBEAT)
                self._cause = None
                return
            is_ours = isinstance(self._error, LatpredError)
            cause = str(self._error) if is_ours else f"{type(self._error).__name__}: {self._error}"
            self._channel.send_number(FAILED, HEARTBEAT)
            self._channel.send_json({"cause": " ".join(cause.split())[:_LONGEST_CAUSE]}, HEARTBEAT)
            self._cause = cause

    def _work(self) -> None:
        try:
            torch.set_num_threads(self._job.threads)
            torch.set_flush_denormal(True)
            self._train()
        except Exception as error:  # it is passed on to the server
            self._error = error

    def _train(self) -> None:
        job, channel = self._job, self._channel
        samples = job.samples_of(self._number)
        agreed = {"recipe": asdict(job.recipe), "structure": job.structure}
        spec = samples.spec
        sample = {"shape": spec.sample_shape, "dtype": spec.dtype_name}
        channel.send_json({"samples": len(samples), **sample, **agreed})
        orders = channel.receive_json()
        traced = Traced(job.module, spec) if job.scheme.is_cut else None
        parts = parts_of(job.module.train(), traced, job.scheme, orders["cut"], orders["classes"])
        new_optimiser(parts.client, job.recipe)  # the first takes seconds to import its modules
        channel.send_number(0)
        while (round_ := int(channel.receive_number())) != STOP:
            set_state(parts.client, channel.receive(specs_of(state_of(parts.client))).wait())
            torch.manual_seed(hash((job.recipe.seed, round_, self._number)) % 2**63)
            batches = samples.batches(job.recipe, orders["classes"], (round_, self._number))
            loss = self._epoch(parts, batches)
            channel.send(
                [*state_of(parts.client), torch.tensor([loss], dtype=torch.float64)]
            ).wait()

    def _epoch(self, parts: Parts, batches: Iterable[Batch]) -> float:
        """The sum of the losses that this side knows."""
        optimiser, loss = new_optimiser(parts.client, self._job.recipe), 0.0
        self._sending: deque[Transfer] = deque()
        for samples, labels in batches:
            optimiser.zero_grad()
            loss += self._step(parts, samples, labels)
            optimiser.step()
            self._samples_done += len(labels)
        for transfer in self._sending:
            transfer.wait()
        return loss

    def _step(self, parts: Parts, samples: torch.Tensor, labels: torch.Tensor) -> float:
        scheme, channel, front = self._job.scheme, self._channel, parts.client["front"](samples)
        if not scheme.is_cut:
            return learn_from(front, labels)
        if scheme.has_local_loss:
            if len(self._sending) == _BATCHES_UNDER_WAY:
                self._sending.popleft().wait()
            self._sending.append(channel.send([*front, labels]))
            learn_from(parts.client["head"](front[-1]), labels)
            return 0.0
        loss = 0.0
        if scheme.keeps_labels:
            coming = channel.receive([spec.at(len(labels)) for spec in parts.down])
            gradients = channel.receive(specs_of(front))
            channel.send(front).wait()
            boundary = Boundary(coming.wait())
            loss = learn_from(parts.client["back"](*boundary.values)[0], labels)
            channel.send(boundary.gradients()).wait()
        else:
            gradients = channel.receive(specs_of(front))
            channel.send([*front, labels]).wait()
        continue_backward(front, gradients.wait())
        return loss
