"""Temporary folders and partial files, which the next process removes if their owner was killed.

The owner holds a lock, which the system releases however the process ends. Only what has latpred's
name, belongs to this user and can be locked is removed. Without `flock`, as on Windows, nothing is.
"""

from __future__ import annotations

import os
import secrets
import shutil
import stat
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_PREFIX, _MARK = "latpred-", ".latpred-lock"
_PARTIAL = ".latpred-{}.partial"


class ScratchFolder(tempfile.TemporaryDirectory[str]):
    def __init__(self, parent: str | Path | None = None) -> None:
        """Make the folder, and remove the abandoned ones beside it."""
        super().__init__(prefix=_PREFIX, dir=None if parent is None else str(parent))
        lock = claim(Path(self.name))
        self._release = weakref.finalize(self, _release, lock)
        self._release.atexit = False  # the folder goes first

    def cleanup(self) -> None:
        try:
            super().cleanup()
        finally:
            self._release()


def claim(folder: Path) -> int | None:
    """Hold a new folder until the descriptor is closed, and remove what is abandoned beside it."""
    sweep(folder.parent)
    with suppress(OSError):
        # The mark gets its name only once it is locked, so no sweep finds it free.
        lock = os.open(draft := folder / f"{_MARK}.new", os.O_RDWR | os.O_CREAT, 0o600)
        if _try_lock(lock):
            draft.replace(folder / _MARK)
            return lock
        os.close(lock)
    return None


@contextmanager
def partial_file(folder: Path, mode: int = 0o666) -> Iterator[tuple[Path, IO[bytes]]]:
    """A new file and its path. Close and rename it inside the `with`, or it is removed."""
    sweep(folder)
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    while True:
        path = folder / _PARTIAL.format(secrets.token_hex(6))
        descriptor = os.open(path, flags, mode)
        is_locked = _try_lock(descriptor, waits=True)
        if path.exists():  # unless another's sweep came before the lock
            break
        os.close(descriptor)
    lock = os.dup(descriptor) if is_locked else None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield path, file
    finally:
        try:
            path.unlink(missing_ok=True)
        finally:
            _release(lock)


def sweep(folder: Path) -> None:
    """Remove the scratch folders and partial files in it whose owners are gone."""
    with suppress(OSError):
        for path in folder.glob(_PARTIAL.format("[0-9a-f]" * 12)):
            with suppress(OSError), _abandoned(path):
                path.unlink()
        for path in folder.glob(f"{_PREFIX}*"):
            with suppress(OSError), _abandoned(path / _MARK):
                shutil.rmtree(path)  # it refuses a symbolic link


@contextmanager
def _abandoned(path: Path) -> Iterator[None]:
    """An OSError unless the file is this user's, and nobody holds it."""
    found = path.lstat()
    if sys.platform == "win32" or not stat.S_ISREG(found.st_mode) or found.st_uid != os.getuid():
        raise PermissionError
    lock = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if not _try_lock(lock):
            raise BlockingIOError
        yield
    finally:
        os.close(lock)


def _try_lock(descriptor: int, waits: bool = False) -> bool:
    try:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
    except (ImportError, OSError):
        return False
    return True


def _release(lock: int | None) -> None:
    if lock is not None:
        os.close(lock)
