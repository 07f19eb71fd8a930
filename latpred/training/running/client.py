"""A client: it trains on its own samples, and tells the server that it is alive."""

import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import asdict

import torch

from latpred.errors import ConnectionLostError, LatpredError, TrainingError
from latpred.training.running.channel import PULSE, Channel, Transfer
from latpred.training.running.cutting import Traced
from latpred.training.running.job import TrainingJob
from latpred.training.running.parts import (
    Boundary,
    Parts,
    continue_backward,
    forms_of,
    learn_from,
    new_optimiser,
    parts_of,
    set_state,
    state_of,
)
from latpred.training.running.samples import Batch

STOP = 0  # in place of a round's number
FAILED, FINISHED = -1, -2  # in place of a pulse's count of samples
_PULSE_S = 0.5
_BATCHES_UNDER_WAY = 2
_LONGEST_CAUSE = 450


class Client:
    def __init__(self, job: TrainingJob, wire: Channel, number: int) -> None:
        self._job, self._wire, self._number = job, wire, number
        self._samples_done = 0
        self._error: Exception | None = None

    def run(self) -> None:
        # A new thread also gets new OpenMP threads, while those from before a fork are gone.
        work = threading.Thread(target=self._work, daemon=True)
        work.start()
        try:
            while work.is_alive():
                self._wire.send_number(self._samples_done, PULSE)
                work.join(_PULSE_S)
            if self._error is None:
                self._wire.send_number(FINISHED, PULSE)
                return
            is_ours = isinstance(self._error, LatpredError)
            cause = str(self._error) if is_ours else f"{type(self._error).__name__}: {self._error}"
            self._wire.send_number(FAILED, PULSE)
            self._wire.say({"cause": " ".join(cause.split())[:_LONGEST_CAUSE]}, PULSE)
        except ConnectionLostError:
            cause = "The server stopped, or the connection to it broke. See its message."
        raise TrainingError(f"Client {self._number}: {cause}")

    def _work(self) -> None:
        try:
            torch.set_num_threads(self._job.threads)
            torch.set_flush_denormal(True)
            self._train()
        except Exception as error:  # it is passed on to the server
            self._error = error

    def _train(self) -> None:
        job, wire = self._job, self._wire
        samples = job.samples_of(self._number)
        agreed = {"recipe": asdict(job.recipe), "structure": job.structure}
        wire.say({"samples": len(samples), "form": samples.form, **agreed})
        orders = wire.hear()
        traced = Traced(job.module, samples.form) if job.scheme.is_cut else None
        parts = parts_of(job.module.train(), traced, job.scheme, orders["cut"], orders["classes"])
        new_optimiser(parts.client, job.recipe)  # the first takes seconds to import its modules
        wire.send_number(0)
        while (round_ := int(wire.receive_number())) != STOP:
            set_state(parts.client, wire.receive(forms_of(state_of(parts.client))).wait())
            torch.manual_seed(hash((job.recipe.seed, round_, self._number)) % 2**63)
            batches = samples.batches(job.recipe, orders["classes"], (round_, self._number))
            loss = self._epoch(parts, batches)
            wire.send([*state_of(parts.client), torch.tensor([loss], dtype=torch.float64)]).wait()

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
        scheme, wire, front = self._job.scheme, self._wire, parts.client["front"](samples)
        if not scheme.is_cut:
            return learn_from(front, labels)
        if scheme.has_local_loss:
            if len(self._sending) == _BATCHES_UNDER_WAY:
                self._sending.popleft().wait()
            self._sending.append(wire.send([*front, labels]))
            learn_from(parts.client["head"](front[-1]), labels)
            return 0.0
        loss = 0.0
        if scheme.keeps_labels:
            coming = wire.receive([form.at(len(labels)) for form in parts.down])
            gradients = wire.receive(forms_of(front))
            wire.send(front).wait()
            boundary = Boundary(coming.wait())
            loss = learn_from(parts.client["back"](*boundary.values)[0], labels)
            wire.send(boundary.gradients()).wait()
        else:
            gradients = wire.receive(forms_of(front))
            wire.send([*front, labels]).wait()
        continue_backward(front, gradients.wait())
        return loss
