"""`latpred worker`."""

from typing import Annotated

import typer

from latpred.agent.worker.by_hand import USUAL_ADDRESS
from latpred.api.workers import save_worker, serve_worker
from latpred.errors import UsageError
from latpred.report.terminal import say


def worker(
    key_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="The cluster's key; made if it is missing.")
    ] = None,
    listen: Annotated[
        str, typer.Option(metavar="ADDRESS:PORT", help="0.0.0.0 lets other machines in.")
    ] = USUAL_ADDRESS,
    save: Annotated[
        str | None, typer.Option(metavar="FILE", help="Only write the worker as one .pyz file.")
    ] = None,
) -> None:
    """Start a worker by hand, where latpred cannot start one.

    The worker runs the stages that it is sent, for one run after another, until it is stopped.
    """
    if save is not None:
        name = save_worker(save).name
        say(f"Copy it to the host, and run there: python3 {name} --key-file FILE --listen 0.0.0.0")
    elif key_file is None:
        raise UsageError("A worker needs a key. Add --key-file lab.key, which is made if need be.")
    else:
        serve_worker(key_file, listen=listen)
