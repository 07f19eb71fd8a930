"""What each worker is told for one placement, and the pieces of files that it needs for that."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from latpred.agent.protocol.pipeline import PlainLabel, StageSpec, TensorSpec, WorkOrder
from latpred.agent.worker.objects import OBJECT
from latpred.agent.worker.tensors import DTYPES, START
from latpred.agent.worker.transfer import MOST_TRANSFER_BYTES
from latpred.device.agent_process import hello_for
from latpred.errors import ClusterError, ModelError
from latpred.formats.stage_parts import has_sure_shapes
from latpred.graph.structure import Tensor
from latpred.pipeline.remote import Remote
from latpred.pipeline.splitting import Splitter, StagePart
from latpred.pipeline.worker_pool import HostLostError, WorkerPool
from latpred.profiles.target import Target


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


@dataclass(frozen=True)
class Deployment:
    epoch: int
    stages: Sequence[StagePart]
    source: str
    sink: str
    splitter: Splitter

    def specs(self) -> dict[str, TensorSpec]:
        file = self.splitter.file
        made = (name for stage in self.stages for name in stage.part.outputs)
        # A model's outputs are whatever the runtime gives, since a file may declare them wrongly.
        is_sure, outputs = has_sure_shapes(file.graph), self.splitter.outputs
        specs = {x: spec_of(file.tensors[x], is_sure and x not in outputs) for x in made}
        specs[START] = spec_of(Tensor(START, (0,), "uint8"))
        return specs | {tensor.name: spec_of(tensor) for tensor in self.splitter.inputs}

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
            }
            _put(pool, remote, {"what": "order"}, json.dumps(order).encode())
        pool.wait(lambda: all(x.ready["epoch"] == self.epoch for x in remotes.values()))
        for host, remote in remotes.items():
            if cause := remote.ready["error"]:
                runtime = targets[host].runtime
                raise HostLostError(host, f"{runtime} cannot load its stage ({cause})")

    def _uploaded(
        self, pool: WorkerPool, remote: Remote, number: int, stage: StagePart
    ) -> StageSpec:
        names = []
        for piece in self.splitter.pieces(stage.part):
            names.append(name := hashlib.sha256(piece).hexdigest())
            if name not in remote.pieces:
                remote.pieces.add(name)
                _put(pool, remote, {"what": "piece"}, piece)
        inputs, outputs = stage.part.inputs or [START], stage.part.outputs
        return {"number": number, "pieces": names, "inputs": inputs, "outputs": outputs}


def _put(pool: WorkerPool, remote: Remote, label: PlainLabel, data: bytes) -> None:
    pool.soon(lambda: remote.outbox.put(label, data))
