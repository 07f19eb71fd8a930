"""The devices that latpred can reach, and the lock that lets one process at a time use each."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from latpred.device.transports import Transport
from latpred.device.transports.local import LocalTransport
from latpred.errors import DeviceError
from latpred.files import home, make_state_folder

BUILT_IN: dict[str, Callable[[], Transport]] = {"local": LocalTransport}


def transport_to(device: str) -> Transport:
    if device not in BUILT_IN:
        raise DeviceError(
            f"Unknown device '{device}'. latpred can measure only the machine that it runs on: "
            "use --device local."
        )
    return BUILT_IN[device]()


@contextmanager
def exclusive_use(device: str, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold the device. If it is taken, call `on_wait` and wait; without `on_wait`, fail.

    The system releases the lock when its holder dies, so a killed run leaves none behind.
    """
    transport_to(device)  # an unknown name leaves no file behind
    make_state_folder(home() / "locks")
    lock = FileLock(home() / "locks" / f"{device}.lock")
    try:
        lock.acquire(timeout=0.2)
    except Timeout:
        if on_wait is None:
            raise DeviceError(
                f"Device '{device}' is busy: another latpred process is timing on it, and two "
                "would disturb each other. Run this again when that one has finished."
            ) from None
        on_wait()
        lock.acquire()
    except OSError as error:
        raise DeviceError(
            f"Cannot lock {lock.lock_file}: {error.strerror}. "
            "Set LATPRED_HOME to a writable folder."
        ) from error
    try:
        yield
    finally:
        lock.release()
