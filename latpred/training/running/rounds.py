"""The server's side of one round, in which every client goes once through its samples."""

import threading
from collections.abc import Callable, Mapping
from copy import deepcopy

import torch
from torch import Tensor, nn

from latpred.training.running.channel import Channel, Transfer
from latpred.training.running.cutting import TorchTensorSpec
from latpred.training.running.job import TrainingJob
from latpred.training.running.parts import (
    Boundary,
    Parts,
    averaged,
    continue_backward,
    learn_from,
    new_optimiser,
    set_state,
    specs_of,
    state_of,
)
from latpred.training.running.samples import Samples
from latpred.training.running.watchdog import Watchdog

_LOSS = TorchTensorSpec((1,), torch.float64)


def central_round(
    job: TrainingJob, samples: Samples, classes: int, number: int, on_batch: Callable[[int], None]
) -> float:
    """Train for an epoch on the batches that a single client would draw, and sum the losses."""
    optimiser, loss = new_optimiser(job.module, job.recipe), 0.0
    for batch, labels in samples.batches(job.recipe, classes, (number, 1)):
        optimiser.zero_grad()
        loss += learn_from(job.module(batch), labels)
        optimiser.step()
        on_batch(len(labels))
    return loss


class SharedRound:
    def __init__(
        self, job: TrainingJob, parts: Parts, samples: Mapping[Channel, int], number: int
    ) -> None:
        """Prepare one round."""
        self._job, self._parts, self._samples, self._number = job, parts, samples, number
        self._computing = threading.Lock()  # the server takes one step at a time
        copies = job.scheme.copies_server_part
        self._served = {
            channel: deepcopy(parts.server) if copies else parts.server for channel in samples
        }
        served = set(self._served.values()) if job.scheme.is_cut else ()
        self._optimisers = {part: new_optimiser(part, job.recipe) for part in served}

    def run(self, watchdog: Watchdog, tick: Callable[[], None]) -> float:
        """Serve each client for an epoch, and return the sum of the losses."""
        scheme, channels, loss = self._job.scheme, list(self._samples), 0.0
        for group in [[channel] for channel in channels] if scheme.takes_turns else [channels]:
            states, losses = zip(*watchdog.each(self._serve, group, tick), strict=True)
            set_state(self._parts.client, averaged(states, [self._samples[x] for x in group]))
            loss += sum(losses)
        if scheme.copies_server_part:
            copies = list(map(state_of, self._served.values()))
            set_state(self._parts.server, averaged(copies, list(self._samples.values())))
        return loss

    def _serve(self, channel: Channel) -> tuple[list[Tensor], float]:
        torch.set_flush_denormal(True)
        scheme, state, loss = self._job.scheme, state_of(self._parts.client), 0.0
        channel.send_number(self._number)
        channel.send(state).wait()
        sizes = self._job.recipe.batch_sizes(self._samples[channel]) if scheme.is_cut else []
        messages = [*(self._messages_up(size) for size in sizes), [[*specs_of(state), _LOSS]]]
        coming = list(map(channel.receive, messages[0]))
        for following in messages[1:]:
            now, coming = coming, list(map(channel.receive, following))
            loss += self._step(channel, *now)
        *new_state, own_loss = coming[0].wait()
        return new_state, loss + float(own_loss)

    def _messages_up(self, batch: int) -> list[list[TorchTensorSpec]]:
        up, down = ([spec.at(batch) for spec in x] for x in (self._parts.up, self._parts.down))
        return [up, down] if down else [[*up, TorchTensorSpec((batch,), torch.int64)]]

    def _step(
        self, channel: Channel, activations: Transfer, gradients: Transfer | None = None
    ) -> float:
        part: nn.Module = self._served[channel]
        received, optimiser, loss = activations.wait(), self._optimisers[part], 0.0
        with self._computing:
            optimiser.zero_grad()
            if self._job.scheme.has_local_loss:
                loss = learn_from(part(*received[:-1])[0], received[-1])
                optimiser.step()
                return loss
            if gradients is None:
                boundary = Boundary(received[:-1])
                loss = learn_from(part(*boundary.values)[0], received[-1])
            else:
                boundary = Boundary(received)
                channel.send(outputs := part(*boundary.values)).wait()
                continue_backward(outputs, gradients.wait())
            optimiser.step()
        channel.send(boundary.gradients()).wait()
        return loss
