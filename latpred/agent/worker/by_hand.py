"""A worker that the user starts, and that serves one run after another until it is stopped."""

from __future__ import annotations

import argparse
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from ...addresses import LOOPBACK, USUAL_PORT, joined, split_address
from ..measure import machine

USUAL_ADDRESS = joined(LOOPBACK, USUAL_PORT)


def serve(key_file: Path, address: str, say: Callable[[str], None]) -> None:
    """Serve until a signal comes. A ValueError says why it cannot start."""
    from .keys import create_key, read_key
    from .listener import Listener

    host, port = split_address(address, least_port=0)
    if create_key(key_file):
        say(f"Made the key {key_file}. Copy it to the other workers, and name it as key_file.")
    machine.keep_freed_memory()
    with tempfile.TemporaryDirectory(prefix="latpred-") as scratch:
        listener = Listener(read_key(key_file), host, port, Path(scratch))
        names = ("SIGTERM", "SIGHUP", "SIGINT")
        is_main = threading.current_thread() is threading.main_thread()
        numbers = [getattr(signal, name) for name in names if is_main and hasattr(signal, name)]
        before = {x: signal.getsignal(x) for x in numbers}
        for number in numbers:
            if before[number] != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: listener.stop())
        try:
            say(f"Listening on {joined(host, listener.port)}")
            listener.serve()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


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
