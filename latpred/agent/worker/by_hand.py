"""A worker that the user starts, and that serves one run after another until it is stopped."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...addresses import LOOPBACK, USUAL_PORT, joined, split_address
from ...scratch import ScratchFolder
from ..measure import machine
from ..signals import handling

USUAL_ADDRESS = joined(LOOPBACK, USUAL_PORT)


def serve(key_file: Path, address: str, say: Callable[[str], None]) -> None:
    """Serve until a signal comes. A ValueError says why it cannot start."""
    from .keys import create_key, read_key
    from .listener import Listener

    def log(text: str) -> None:
        with suppress(OSError):  # the terminal or the pipe may be gone, as after SIGHUP
            say(text)

    host, port = split_address(address, least_port=0)
    if create_key(key_file):
        say(f"Made the key {key_file}. Copy it to the other workers, and name it as key_file.")
    machine.keep_freed_memory()
    with ScratchFolder() as scratch:
        listener = Listener(read_key(key_file), host, port, Path(scratch), log)
        with handling(("SIGTERM", "SIGHUP", "SIGINT"), lambda _: listener.stop()):
            log(f"Listening on {joined(host, listener.port)}")
            listener.serve()
    log("Stopped.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--key-file", type=Path, required=True, help="made if it does not exist")
    parser.add_argument("--listen", default=USUAL_ADDRESS, metavar="ADDRESS:PORT")
    arguments = parser.parse_args()
    try:
        serve(arguments.key_file, arguments.listen, lambda text: print(text, file=sys.stderr))
    except ImportError as error:
        sys.exit(f"error: {error}. Run: pip install numpy pyzmq")
    except ValueError as error:
        sys.exit(f"error: {error}")
