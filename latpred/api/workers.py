"""Workers outside a pipeline: started by hand, and measuring the links between them."""

from contextlib import closing
from pathlib import Path

from latpred.agent.worker.by_hand import USUAL_ADDRESS, serve
from latpred.device.registry import Address, stored_address
from latpred.device.target_choice import target_to_run
from latpred.errors import ClusterError, DeviceError
from latpred.files import FilePath, check_output_path, path_of, write_atomically
from latpred.placement.cluster import Host
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.io.link_file import MeasuredLink, write_links
from latpred.profiles.target import LOCAL, Target, TargetQuery
from latpred.quantities import seconds_of


def measure_links(
    cluster: FilePath,
    *,
    out: FilePath | None = None,
    timeout: str | float = "10s",
    progress: bool = False,
) -> list[MeasuredLink]:
    """Each direction of each link. It is saved in `out`, or else in the files that links name."""
    from latpred.pipeline.launching import starts_here
    from latpred.pipeline.link_measuring import measure_link
    from latpred.pipeline.worker_pool import WorkerPool
    from latpred.report.terminal import note

    hosts = read_cluster(path_of(cluster, "cluster"), unmeasured=True)
    paths = [check_output_path(x, ".json") for x in (hosts.link_files if out is None else [out])]
    if not hosts.links:
        raise ClusterError(
            f"{cluster} has no links. Add a [[links]] table for each pair to measure."
        )
    targets = {name: _target_of(name, host) for name, host in hosts.hosts.items()}
    links, threads = [], {name: target.threads or 1 for name, target in targets.items()}
    here = [name for name, host in hosts.hosts.items() if starts_here(host, targets[name])]
    threads |= dict.fromkeys(here, sum(threads[name] for name in here))  # they share the cores
    with closing(WorkerPool(hosts, targets, max(seconds_of(timeout, "--timeout"), 1))) as pool:
        for error in pool.start_all().values():
            raise error
        for sender, receiver in hosts.links:
            if progress:
                note(f"Measuring {sender} -> {receiver}")
            links.append(measure_link(pool, sender, receiver, threads))
    for path in paths:
        write_links(links, path)
    return links


def _target_of(name: str, host: Host) -> Target:
    if isinstance(host.speed, TargetQuery):
        return target_to_run(host.speed, stored_address(host.speed.device) or Address(), None)
    if host.worker is None:
        raise ClusterError(
            f"The host '{name}' has only gflops or times, so there is no machine to measure. "
            "Give it a device, or a worker."
        )
    return Target(LOCAL)


def serve_worker(key_file: FilePath, *, listen: str = USUAL_ADDRESS) -> None:
    """Serve one run after another, until a signal stops it. A key that is missing is made."""
    from latpred.report.terminal import note

    try:
        serve(path_of(key_file, "key"), listen, note)
    except ValueError as error:
        raise DeviceError(str(error)) from None


def save_worker(path: FilePath) -> Path:
    """The worker as one file, for a Python 3.9 with NumPy, pyzmq and a runtime."""
    from latpred.device.agent_process import worker_zipapp

    write_atomically(file := check_output_path(path, ".pyz"), worker_zipapp())
    return file
