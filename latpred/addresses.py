"""Where machines listen and reach each other. A ValueError says what is wrong with an address.

A link-local IPv6 address ends in a scope, as in `fe80::1%eth0`. That names an interface of the
machine that uses the address, and means nothing on another.
"""

from __future__ import annotations

import ipaddress
import re
import socket
from contextlib import suppress
from typing import Any, NamedTuple

LOOPBACK = "127.0.0.1"
USUAL_PORT = 7420
_NAME = r"\w[\w.-]{0,252}"
_IPV6 = r"[0-9A-Fa-f]*:[0-9A-Fa-f.]*:[0-9A-Fa-f:.]{0,40}(%[\w.-]{1,32})?"


class RouteEnds(NamedTuple):
    own: str
    other: str


def checked_host(text: str) -> str:
    """A host's name or address without brackets, or a ValueError."""
    host = text.strip().removeprefix("[").removesuffix("]")
    if not re.fullmatch(f"{_NAME}|{_IPV6}", host, re.ASCII):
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


def numeric_host(place: Any) -> str:
    """The host of a socket address, with the scope that Python keeps apart from it."""
    host = str(place[0]).partition("%")[0]
    return f"{host}%{place[3]}" if place[3:] and place[3] else host


def is_link_local(host: str) -> bool:
    """Whether this is an IPv6 address that needs a scope."""
    return re.match(r"fe[89ab][0-9a-f]:", host, re.IGNORECASE) is not None


def with_scope_of(own: str, host: str) -> str:
    """A link-local host as it is reached from one of this machine's addresses on its link."""
    if is_link_local(host) and "%" in own:
        return f"{host.partition('%')[0]}%{own.partition('%')[2]}"
    return host


def own_link_local(host: str) -> str | None:
    """A link-local address with this machine's scope, if one of its interfaces has the address."""
    for index, _ in socket.if_nameindex():
        place = host.partition("%")[0], 0, 0, index
        with suppress(OSError), socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as unused:
            unused.bind(place)
            return numeric_host(place)
    return None


def route_to(host: str) -> RouteEnds | None:
    """None if the host resolves to loopback. An OSError says why there is no route."""
    found = socket.getaddrinfo(host, USUAL_PORT, 0, socket.SOCK_DGRAM)
    family, kind, _, _, place = min(found, key=lambda x: x[0] != socket.AF_INET)
    if ipaddress.ip_address(place[0]).is_loopback:
        return None
    with socket.socket(family, kind) as unused:
        unused.connect(place)  # this only looks the route up, and sends nothing
        return RouteEnds(numeric_host(unused.getsockname()), numeric_host(place))
