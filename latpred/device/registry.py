"""How each device is reached, and the lock that lets one process at a time use it."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from latpred.errors import DeviceError, UsageError, cause_of
from latpred.files import home, make_state_folder, read_versioned_json, write_atomically
from latpred.profiles.target import LOCAL

FORMAT = 1
_MOST_BYTES = 100_000
# What ssh and adb take as a destination, and never as an option.
_HOST = r"([\w.][\w.+@\\-]*@)?(\w[\w.-]*|\[?[0-9A-Fa-f]*:[0-9A-Fa-f:.]*(%\w+)?\]?)"
_SERIAL = r"[\w\[][\w.:\[\]-]*"


@dataclass(frozen=True)
class Address:
    """A device with neither a `host` nor an `adb` serial number is this machine."""

    host: str | None = None
    port: int | None = None
    ssh_config: str | None = None
    adb: str | None = None
    benchmark_model: str | None = None
    pythons: dict[str, str] = field(default_factory=dict)  # by runtime

    def __post_init__(self) -> None:
        if self.host is not None and not _fits(_HOST, self.host):
            raise UsageError(
                f"{self.host!r} is not a host. Write it as pi@192.168.1.20 or as a name from your "
                "SSH config, and give a port with --port."
            )
        if self.adb is not None and not _fits(_SERIAL, self.adb):
            raise UsageError(f"{self.adb!r} is not a serial number. `adb devices` lists them.")
        if self.port is not None and not (type(self.port) is int and 0 < self.port < 65536):
            raise UsageError(f"{self.port!r} is not a port. Give a number from 1 to 65535.")
        for python in self.pythons.values():
            if not python.isprintable() or python.startswith("-") or not python:
                raise UsageError(f"{python!r} is not a program. Give --python a Python's path.")


def _fits(pattern: str, text: str) -> bool:
    return len(text) <= 255 and re.fullmatch(pattern, text, re.ASCII) is not None


def _file_of(device: str) -> Path:
    return home() / "devices" / f"{device}.json"


def stored_address(device: str) -> Address | None:
    """The address that is remembered for a device, if any."""
    path = _file_of(device)
    if not path.exists():
        return Address() if device == LOCAL else None
    try:
        data = read_versioned_json(path, FORMAT, _MOST_BYTES, DeviceError)
        address = TypeAdapter(Address).validate_python(data)
        if (device == LOCAL) != (address.host is None and address.adb is None):
            raise ValueError("its address does not suit its name")
    except (OSError, ValueError, UsageError) as error:
        cause = cause_of(error)
        raise DeviceError(
            f"The entry for '{device}' in {path} is damaged ({cause}). Delete that file, "
            "then give the device's --host or --adb again."
        ) from None
    return address


def remember(device: str, address: Address) -> None:
    """Store a device's address."""
    make_state_folder(_file_of(device).parent)
    data = {"format": FORMAT, **asdict(address)}
    write_atomically(_file_of(device), json.dumps(data, indent=1).encode())


def forget(device: str) -> list[Path]:
    """The file that was removed, if any."""
    found = [path for path in [_file_of(device)] if path.exists()]
    _file_of(device).unlink(missing_ok=True)
    return found


@contextmanager
def exclusive_use(device: str, on_wait: Callable[[], None] | None = None) -> Iterator[None]:
    """Hold the device. If it is taken, call `on_wait` and wait; without `on_wait`, fail.

    The system releases the lock when its holder dies, so a killed run leaves none behind.
    """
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


def check_has_agent(device: str, address: Address) -> None:
    """Refuse a phone, which runs no agent."""
    if address.adb is not None:
        raise UsageError(
            f"'{device}' is a phone, where latpred has no agent to create or read a load. "
            "Leave out --under-load and --load."
        )
