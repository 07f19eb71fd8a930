"""What each worker is told for one placement, and the pieces of files that it needs for that."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil

from latpred.agent.protocol.pipeline import LinkEmulation, StageSpec, TensorSpec, WorkOrder
from latpred.agent.worker.objects import OBJECT
from latpred.agent.worker.stages import MOST_FRAMES_UNDER_WAY
from latpred.agent.worker.tensors import DTYPES, START
from latpred.agent.worker.transfer import MOST_TRANSFER_BYTES
from latpred.device.agent_process import hello_for
from latpred.errors import ClusterError, ModelError
from latpred.formats.stage_parts import has_sure_shapes
from latpred.graph.structure import Tensor
from latpred.pipeline.flow import MOST_BYTES_UNDER_WAY
from latpred.pipeline.stages.splitting import Splitter, StagePart
from latpred.pipeline.workers.remote import Remote
from latpred.pipeline.workers.worker_pool import HostLostError, WorkerPool
from latpred.placement.cost import Cost
from latpred.placement.problem import Link
from latpred.profiles.target import Target
from latpred.tensor_encodings import Encoding

_QUEUED_MS = 20  # of small frames, so that they come in bundles
_LATENCY_MARGIN = 1.25
_NEWER_WORKER = "Start it from this latpred, or from a new `latpred worker --save` file"


def spec_of(tensor: Tensor, is_exact: bool = True) -> TensorSpec:
    """What a worker is to expect of a tensor. One that cannot be sent is refused."""
    if tensor.container:
        return {"shape": [], "dtype": OBJECT, "is_exact": False}
    if tensor.dtype not in DTYPES or tensor.size_bytes > MOST_TRANSFER_BYTES:
        raise ModelError(
            "Export the model with other inputs and outputs. "
            f"The tensor '{tensor.name}' is {list(tensor.shape)} of {tensor.dtype}, and only "
            "NumPy's types up to 2 GB can be sent."
        )
    return {"shape": list(tensor.shape), "dtype": tensor.dtype, "is_exact": is_exact}


def window_of(splitter: Splitter, stages: Sequence[StagePart], cost: Cost) -> int:
    """How many frames may be under way. Two always may, however large."""
    period_ms, tensors = max(cost.period_ms, 1e-9), splitter.file.tensors
    # Enough for every stage and link to stay busy, even if the predictions are off.
    in_the_air = ceil(_LATENCY_MARGIN * cost.latency_ms / period_ms)
    busy = max(len(stages) + len(cost.link_ms), in_the_air) + 2
    places = [[*x.part.inputs, *x.part.outputs] for x in stages]
    places.append([*(x.name for x in splitter.inputs), *splitter.outputs])
    frame_bytes = max(sum(tensors[x].size_bytes for x in place if x in tensors) for place in places)
    fitting = max(MOST_BYTES_UNDER_WAY // max(frame_bytes, 1), 2)
    return min(max(busy, int(_QUEUED_MS / period_ms)), fitting, MOST_FRAMES_UNDER_WAY)


@dataclass(frozen=True)
class Deployment:
    epoch: int
    stages: Sequence[StagePart]
    source: str
    sink: str
    splitter: Splitter
    encodings: Mapping[str, Encoding] = field(default_factory=dict)  # by tensor
    emulated_links: Mapping[tuple[str, str], Link] = field(default_factory=dict)
    window: int = MOST_FRAMES_UNDER_WAY

    def specs(self) -> dict[str, TensorSpec]:
        file = self.splitter.file
        made = (name for stage in self.stages for name in stage.part.outputs)
        # A model's outputs are whatever the runtime gives, since a file may declare them wrongly.
        is_sure, outputs = has_sure_shapes(file.graph), self.splitter.outputs
        specs = {x: spec_of(file.tensors[x], is_sure and x not in outputs) for x in made}
        specs[START] = spec_of(Tensor(START, (0,), "uint8"))
        specs |= {tensor.name: spec_of(tensor) for tensor in self.splitter.inputs}
        if step := self.splitter.step:  # a step has any number of tokens
            specs = {name: {**spec, "is_exact": False} for name, spec in specs.items()}
            specs[step.logits] = spec_of(Tensor(step.logits, (1,), "int64"))  # the token picked
        for name in specs.keys() & self.encodings.keys():
            specs[name]["encoding"] = self.encodings[name]
        return specs

    def routes(self) -> dict[str, dict[str, list[str]]]:
        """For each host, the other hosts that need each tensor of its own."""
        made_on = {name: stage.host for stage in self.stages for name in stage.part.outputs}
        needs = [(name, x.host) for x in self.stages for name in x.part.inputs or [START]]
        needs += [(name, self.sink) for name in self.splitter.outputs]
        routes: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name, host in dict.fromkeys(needs):
            if (maker := made_on.get(name, self.source)) != host:
                routes[maker][name].append(host)
        return routes

    def check_keeps(self, protected: Collection[str]) -> None:
        """The problem already forbids sending these. This checks the stages as they were cut."""
        for name, hosts in self.routes()[self.source].items():
            if name in protected:
                raise ClusterError(
                    f"The stages would send the raw input '{name}' to '{hosts[0]}', and it must "
                    f"stay on '{self.source}'. Pin the layers that read it there."
                )

    def prepare(self, pool: WorkerPool, targets: Mapping[str, Target]) -> None:
        """Returns once every worker has loaded its stages. The present ones run on meanwhile."""
        specs, routes, remotes = self.specs(), self.routes(), pool.remotes
        self._check_features(remotes)
        for host, remote in remotes.items():
            own = [(number, x) for number, x in enumerate(self.stages, 1) if x.host == host]
            order: WorkOrder = {
                "epoch": self.epoch,
                "target": hello_for(targets[host]),
                "suffix": self.splitter.file.suffix,
                "stages": [self._uploaded(pool, remote, *stage) for stage in own],
                "specs": specs,
                "routes": routes[host],
                "inputs": [x.name for x in self.splitter.inputs if host == self.source],
                "outputs": self.splitter.outputs if host == self.sink else [],
                "window": self.window,
                "bundling": [name for name, x in remotes.items() if "bundles" in x.features],
                "emulated": self._emulated_from(host),
                "is_exclusive": self.splitter.step is not None,
            }
            pool.soon(partial(remote.outbox.put, {"what": "order"}, json.dumps(order).encode()))
        pool.wait(lambda: all(x.ready["epoch"] == self.epoch for x in remotes.values()))
        for host, remote in remotes.items():
            if cause := remote.ready["error"]:
                if not remote.ready.get("is_refusal"):
                    cause = f"{targets[host].runtime} cannot load its stage ({cause})"
                raise HostLostError(host, cause.removesuffix("."))

    def _check_features(self, remotes: Mapping[str, Remote]) -> None:
        needs = []
        for sender, routes in self.routes().items():
            for name, receivers in routes.items():
                if name in self.encodings:
                    remedy = "leave out --encoding and --input-encoding"
                    needs += [(host, "encodings", remedy) for host in (sender, *receivers)]
                if any((sender, host) in self.emulated_links for host in receivers):
                    needs.append((sender, "emulation", "leave out --emulate-links"))
        for host in (self.source, *(x.host for x in self.stages)) if self.splitter.step else ():
            needs.append((host, "decoding", "take the host out of the cluster file"))
        for host, feature, remedy in needs:
            if host in remotes and feature not in remotes[host].features:
                cause = f"its worker is too old for {feature}. {_NEWER_WORKER}, or {remedy}"
                raise HostLostError(host, cause)

    def _emulated_from(self, host: str) -> dict[str, LinkEmulation]:
        links = self.emulated_links
        return {
            receiver: {
                "mbps": link.mbps,
                "delay_ms": link.latency_ms,
                "return_delay_ms": links.get((receiver, host), link).latency_ms,
            }
            for (sender, receiver), link in links.items()
            if sender == host
        }

    def _uploaded(
        self, pool: WorkerPool, remote: Remote, number: int, stage: StagePart
    ) -> StageSpec:
        for file, pieces in self.splitter.weight_files(stage.part).items():
            remote.upload_weight(file, pieces, pool.wait)
        names = [remote.upload(piece) for piece in self.splitter.pieces(stage.part)]
        inputs, outputs = stage.part.inputs or [START], stage.part.outputs
        spec = StageSpec(number=number, pieces=names, inputs=inputs, outputs=outputs)
        return {**spec, "decoding": stage.decoding} if stage.decoding else spec
