"""The one CURVE key that all members of a run hold. Whoever has it may use the workers."""

from __future__ import annotations

import json
import os
import secrets
from pathlib import Path

import zmq
from zmq.utils import z85

from ...scratch import partial_file

FORMAT = 1
_MOST_BYTES = 10_000


def new_key() -> str:
    return secrets.token_hex(32)


def key_pair(key: str) -> tuple[bytes, bytes]:
    """Public and secret, as ZeroMQ takes them."""
    secret = z85.encode(bytes.fromhex(key))
    return zmq.curve_public(secret), secret


def read_key(path: Path) -> str:
    """The key in a file. A ValueError says why it cannot be used."""
    try:
        with path.open("rb") as file:
            data = json.loads(file.read(_MOST_BYTES))
        version, key = data["format"], data["key"]
        if version == FORMAT and len(bytes.fromhex(key)) == 32:
            return str(key)
        cause = "it needs a newer latpred" if version > FORMAT else "it is damaged"
    except OSError as error:
        cause = str(error.strerror)
    except (ValueError, LookupError, TypeError, RecursionError):
        cause = "it is not a key"
    raise ValueError(
        f"Cannot use the key file {path}: {cause}. Copy the one that the workers were started with."
    )


def create_key(path: Path) -> bool:
    """Make a key unless there is one. Only its owner can read it, and none sees a part of it."""
    if path.exists():
        return False
    try:
        with partial_file(path.parent, 0o600) as (draft, file):
            file.write(json.dumps({"format": FORMAT, "key": new_key()}).encode())
            file.close()
            try:
                os.link(draft, path)  # unlike a rename, it fails if another worker was first
            except FileExistsError:
                return False
            except OSError:  # a file system without links
                draft.replace(path)
    except OSError as error:
        raise ValueError(f"Cannot create {path}: {error.strerror}. Check its folder.") from None
    return True
