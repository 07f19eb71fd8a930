"""Hosts emulated on this machine: a network namespace each, and links shaped by tbf.

It needs iproute2. `enter_private_network` gives the rights for that, without root.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations

_INSIDE = "LATPRED_BENCHMARK_NETWORK"
_MTU = 1500


def enter_private_network() -> None:
    """Starts this program again, where no traffic can leave and the namespaces end with it."""
    if not os.environ.get(_INSIDE):
        os.environ[_INSIDE] = "1"
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", "--mount", *sys.orig_argv])
    _run("mount -t tmpfs tmpfs /run")
    _run("ip link set lo up")


def _run(command: str) -> None:
    subprocess.run(command.split(), check=True)


class ShapedHosts:
    """Each pair has a link of its own, and this process reaches each host over an unshaped one."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        for index, name in enumerate(names):
            _run(f"ip netns add {name}")
            _run(f"ip -n {name} link set lo up")
            _run(f"ip -n {name} address add {self.address(name)}/32 dev lo")
            _run(f"ip link add name {name} type veth peer name home netns {name}")
            _run(f"ip address add 10.77.1.{index + 1}/32 dev {name}")
            _run(f"ip link set dev {name} up")
            _run(f"ip route add {self.address(name)} dev {name}")
            _run(f"ip -n {name} link set home up")
            _run(f"ip -n {name} route add 10.77.1.0/24 dev home")
        for first, second in combinations(names, 2):
            _run(f"ip -n {first} link add name {second} type veth peer name {first} netns {second}")
            for near, far in ((first, second), (second, first)):
                _run(f"ip -n {near} link set dev {far} up mtu {_MTU}")
                _run(f"ip -n {near} route add {self.address(far)} dev {far}")

    def address(self, name: str) -> str:
        return f"10.77.0.{self.names.index(name) + 1}"

    def shape(self, first: str, second: str, mbps: float) -> None:
        """Both ways. A larger burst would let a small message through at no cost."""
        burst = max(_MTU + 100, round(mbps * 125 * 0.1))
        for near, far in ((first, second), (second, first)):
            tbf = f"tbf rate {mbps * 1000:.0f}kbit burst {burst} limit 20000000"
            _run(f"tc -n {near} qdisc replace dev {far} root {tbf}")

    def command(self, name: str, core: int | None, *arguments: object) -> list[str]:
        cores = sorted(os.sched_getaffinity(0))
        pinned = [] if core is None else ["taskset", "--cpu-list", str(cores[core % len(cores)])]
        return ["ip", "netns", "exec", name, *pinned, *map(str, arguments)]


@contextmanager
def shaped_hosts(*names: str) -> Iterator[ShapedHosts]:
    try:
        yield ShapedHosts(names)
    finally:
        for name in names:
            subprocess.run(["ip", "link", "delete", "dev", name], check=False)
            subprocess.run(["ip", "netns", "delete", name], check=False)
