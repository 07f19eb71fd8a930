"""Where a worker listens. A ValueError says what is wrong with an address."""

from __future__ import annotations

import re

LOOPBACK = "127.0.0.1"
USUAL_PORT = 7420


def checked_host(text: str) -> str:
    """A host's name or address without brackets, or a ValueError."""
    host = text.strip().removeprefix("[").removesuffix("]")
    if not re.fullmatch(
        r"\w[\w.-]{0,252}|[0-9A-Fa-f]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]{0,40}", host, re.A
    ):
        raise ValueError(f"{text[:80]!r} is not an address. Write it as 192.168.1.20 or pi.local.")
    return host


def checked_port(port: object, least: int = 1) -> int:
    """A port's number, or a ValueError."""
    if type(port) is not int or not least <= port < 65536:
        raise ValueError(f"{port!r:.40} is not a port. Give a number from 1 to 65535.")
    return port


def split_address(text: str, least_port: int = 1) -> tuple[str, int]:
    """`host`, `host:port` or `[host]:port`."""
    given = re.fullmatch(r"([^:]*|\[.*\]):(\d{1,9})", text.strip(), re.ASCII)
    if given is None:
        return checked_host(text), USUAL_PORT
    return checked_host(given[1] or LOOPBACK), checked_port(int(given[2]), least_port)


def joined(host: str, port: int) -> str:
    """`host:port`, with brackets around an IPv6 address."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
