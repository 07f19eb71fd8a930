"""Keeps other cores busy with other models, as the stages of a pipeline do."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def running_beside(runs: Sequence[Callable[[], object]]) -> Iterator[None]:
    """Each repeats in a thread. Every runtime lets go of the interpreter's lock while it runs."""
    stop = threading.Event()

    def repeat(run: Callable[[], object]) -> None:
        while not stop.is_set():
            run()

    threads = [threading.Thread(target=repeat, args=(run,), daemon=True) for run in runs]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
