"""A training step in eager PyTorch: forward, cross-entropy, backward and Adam."""

from __future__ import annotations

import json
import time
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ...protocol.measuring import ExecutedNode, RuntimeDetails
from .. import Feeds, RuntimeFactory
from .network import TorchNetwork

_LEAST_MS = 1e-4
Key = tuple[str, int]  # a phase, and the place of a layer


class TorchRuntime:
    def __init__(self, provider: str, threads: int, scratch: Path) -> None:
        """Start the runtime. A ValueError says why it cannot."""
        if provider != "cpu":
            raise ValueError("latpred times training on the CPU only. Leave out --provider.")
        self.version = str(torch.__version__)
        self.details: RuntimeDetails = {"package": "torch", "providers": ["cpu"]}
        torch.set_num_threads(threads)
        torch.set_flush_denormal(True)  # made-up gradients may vanish, which would be slow
        torch.optim.Adam([torch.zeros(1)]).step()  # the first takes seconds to import its modules

    def load(self, model: Path | bytes, feeds: Feeds, traced: bool) -> TorchSession:
        """Load a model, ready to run."""
        data = model.read_bytes() if isinstance(model, Path) else model
        return TorchSession(TorchNetwork(json.loads(data)), feeds)


class TorchSession:
    """The learning rate is zero: a step does all its work, and the values stay tame."""

    def __init__(self, network: TorchNetwork, feeds: Feeds) -> None:
        """Set up the optimiser."""
        self._network = network
        self.feed(feeds)
        if not (weights := list(network.parameters())):
            raise ValueError("it has no weights to train")
        self._adam = torch.optim.Adam(weights, lr=0)
        self._idle = torch.optim.Adam([torch.zeros(1, requires_grad=True)], lr=0)
        self._by_layer: dict[int, torch.optim.Adam] = {}
        self._targets: dict[int, torch.Tensor] = {}
        self._samples: dict[Key, list[float]] = defaultdict(list)

    def feed(self, feeds: Feeds) -> None:
        """Set the inputs of the next runs."""
        self._inputs = [torch.from_numpy(values) for values in feeds.values()]

    def run(self) -> None:
        self._adam.zero_grad()
        self._backward(self._network.outputs(self._inputs))
        self._adam.step()

    def run_traced(self) -> None:
        """Autograd goes through the layers in reverse order, so each ends where the next begins."""
        marks: list[tuple[Key | None, float]] = []
        made: list[Any] = []

        def mark(key: Key | None, *gradients: Any) -> None:
            marks.append((key, time.perf_counter()))

        def after(output: torch.Tensor) -> None:
            if output.grad_fn is not None and output.grad_fn not in made[-1:]:
                output.grad_fn.register_prehook(partial(mark, ("backward", len(made))))
            made.append(output.grad_fn)
            mark(
                ("forward", len(made)) if len(made) < len(self._network.program["steps"]) else None
            )

        self._adam.zero_grad()
        mark(("forward", 0))
        outputs = self._network.outputs(self._inputs, after)
        made.clear()
        self._backward(outputs)
        mark(None)
        for place, optimiser in self._optimisers().items():
            mark(("optimiser", place))
            optimiser.step()
        mark(None)
        self._idle.step()
        call_s = time.perf_counter() - marks[-1][1]  # which one optimiser for all pays only once
        for (key, start), (_, end) in zip(marks, marks[1:]):
            if key is not None:
                seconds = end - start - call_s * (key[0] == "optimiser")
                self._samples[key].append(max(seconds * 1000, (end - start) * 100, _LEAST_MS))

    def outputs(self) -> list[Any]:
        with torch.no_grad():
            return [output.numpy() for output in self._network.outputs(self._inputs)]

    def nodes(self) -> list[ExecutedNode]:
        steps = self._network.program["steps"]
        return [
            ExecutedNode(
                op=phase,
                inputs=[],
                outputs=[],
                origins=[steps[place]["name"]],
                activation="",
                decomposition=[],
                layout="plain",
                is_view=False,
            )
            for phase, place in self._samples
        ]

    def end_trace(self) -> list[list[float]]:
        return list(self._samples.values())

    def _optimisers(self) -> dict[int, torch.optim.Adam]:
        """One for each layer, on the state of the one for all."""
        if not self._by_layer:
            for place, module in enumerate(self._network.children()):
                if weights := list(module.parameters()):
                    self._by_layer[place] = torch.optim.Adam(weights, lr=0)
                    self._by_layer[place].state = self._adam.state
        return self._by_layer

    def _backward(self, outputs: list[torch.Tensor]) -> None:
        """An output that is no table of scores is given a gradient, without a loss."""
        ends, gradients = [], []
        for place, output in enumerate(outputs):
            is_scores = output.dim() == 2
            if place not in self._targets:
                labels = torch.zeros(len(output), dtype=torch.int64)
                self._targets[place] = labels if is_scores else torch.rand(output.shape) / 1000
            if output.requires_grad:
                target = self._targets[place]
                loss = torch.nn.functional.cross_entropy(output, target) if is_scores else None
                ends.append(output if loss is None else loss)
                gradients.append(target if loss is None else torch.ones(()))
        torch.autograd.backward(ends, gradients)


create: RuntimeFactory = TorchRuntime
