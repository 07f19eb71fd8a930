"""Workers outside a pipeline: started by hand, and measuring the links between them."""

from pathlib import Path

from latpred.agent.worker.by_hand import USUAL_ADDRESS, serve
from latpred.errors import ClusterError, DeviceError
from latpred.files import FilePath, check_output_path, path_of, write_atomically
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.io.link_file import MeasuredLink, write_links
from latpred.quantities import parse_duration


def measure_links(
    cluster: FilePath,
    *,
    out: FilePath | None = None,
    timeout: str | float = "10s",
    progress: bool = False,
) -> list[MeasuredLink]:
    """Measure the delay and bandwidth of each direction of a cluster's links.

    Args:
        cluster: A cluster file.
        out: A JSON file for the results. The default is the files that the links name.
        timeout: How long a worker may be silent before it counts as lost.
        progress: Whether to name each link on stderr as it is measured.

    Returns:
        One result for each direction.

    Raises:
        DeviceError: A worker cannot be started, or cannot reach another.
    """
    from latpred.pipeline.workers.link_measuring import measure_cluster_links
    from latpred.report.terminal import note

    hosts = read_cluster(path_of(cluster, "cluster"), unmeasured=True)
    paths = [check_output_path(x, ".json") for x in (hosts.link_files if out is None else [out])]
    if not hosts.links:
        raise ClusterError(
            f"{cluster} has no links. Add a [[links]] table for each pair to measure."
        )

    def on_link(sender: str, receiver: str) -> None:
        if progress:
            note(f"Measuring {sender} -> {receiver}")

    links = measure_cluster_links(hosts, max(parse_duration(timeout, "--timeout"), 1), on_link)
    for path in paths:
        write_links(links, path)
    return links


def serve_worker(key_file: FilePath, *, listen: str = USUAL_ADDRESS) -> None:
    """Run a worker that serves one pipeline after another, until a signal stops it.

    Args:
        key_file: The cluster's key. It is created if it is missing.
        listen: `ADDRESS:PORT`. The address 0.0.0.0 lets other machines in.

    Raises:
        DeviceError: The key or the address cannot be used.
    """
    from latpred.report.terminal import note

    try:
        serve(path_of(key_file, "key"), listen, note)
    except ValueError as error:
        raise DeviceError(str(error)) from None


def save_worker(path: FilePath) -> Path:
    """Save the worker as one file, for a Python 3.9 with NumPy, pyzmq and a runtime.

    Args:
        path: The `.pyz` file to write.

    Returns:
        The file's path.
    """
    from latpred.device.agent_process import worker_zipapp

    write_atomically(file := check_output_path(path, ".pyz"), worker_zipapp())
    return file
