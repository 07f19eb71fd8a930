"""Times given models on all workers at the same moment, as a pipeline would load them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from latpred.agent.protocol.measuring import InputSpec
from latpred.agent.protocol.pipeline import TimedModel, TimeMessage
from latpred.device.agent_process import hello_for
from latpred.pipeline.workers.worker_pool import WorkerPool
from latpred.profiles.target import Target


@dataclass(frozen=True)
class ProbeModel:
    data: bytes  # the whole file, with its weights
    suffix: str
    inputs: Sequence[InputSpec]


def time_models(
    pool: WorkerPool,
    targets: Mapping[str, Target],
    models_by_host: Mapping[str, Mapping[str, ProbeModel]],
    seconds: float,
) -> dict[str, dict[str, float]]:
    """Mean milliseconds by host and model. Each host loops its own in turn, `seconds` in all.

    Left out are a host whose worker is too old or fails, and a model that does not load. The
    pool's next check raises the failure.
    """
    remotes = {
        host: remote
        for host, remote in pool.remotes.items()
        if models_by_host.get(host) and "timing" in remote.features
    }
    listed = {
        host: [
            TimedModel(piece=remote.upload(x.data), suffix=x.suffix, inputs=x.inputs)
            for x in models_by_host[host].values()
        ]
        for host, remote in remotes.items()
    }

    def is_answered() -> bool:
        return all(x.timed_ms is not None or x.fault or x.refusal for x in remotes.values())

    for looped_s in (0, seconds):  # all have loaded before any is timed
        for host, remote in remotes.items():
            remote.timed_ms = None
            target = hello_for(targets[host])
            request = TimeMessage(kind="time", target=target, models=listed[host], seconds=looped_s)
            remote.send_after_uploads(request)
        pool.wait(is_answered, hosts=())
    return {
        host: {x: ms for x, ms in zip(models_by_host[host], means, strict=True) if ms is not None}
        for host, remote in remotes.items()
        if (means := remote.timed_ms) and any(means)
    }
