"""Takes over the signals that ask a service to stop."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


@contextmanager
def handling(names: Iterable[str], handler: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Only the main thread can. A signal that is ignored, as under nohup, stays so."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in names if is_main and hasattr(signal, name)]
    before = {number: signal.getsignal(number) for number in numbers}
    try:
        for number in numbers:
            if before[number] != signal.SIG_IGN:
                signal.signal(number, lambda number, _: handler(signal.Signals(number)))
        yield
    finally:
        for number, usual in before.items():
            signal.signal(number, usual)
