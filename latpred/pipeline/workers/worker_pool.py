"""The workers of one run: starting them, reaching them, and noticing when one is gone."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from latpred.addresses import LOOPBACK, joined
from latpred.agent.protocol.pipeline import Message, PingMessage
from latpred.agent.worker.keys import new_key, read_key
from latpred.agent.worker.sockets import Sockets
from latpred.errors import ClusterError, DeviceError
from latpred.pipeline.workers.launching import Launch, own_address, starts_here
from latpred.pipeline.workers.remote import Receiver, Remote
from latpred.placement.cluster import Cluster
from latpred.profiles.target import Target

_PING_S, _KEEP_ALIVE_S = 0.2, 60
_FROZEN_S = 1  # a longer gap between ticks is this process's own pause, as after Ctrl-Z


class HostLostError(DeviceError):
    def __init__(self, host: str, cause: str) -> None:
        """Name the host and the cause."""
        super().__init__(f"The host '{host}' failed: {cause}.")
        self.host, self.cause = host, cause


class WorkerPool:
    def __init__(
        self,
        cluster: Cluster,
        targets: Mapping[str, Target],
        patience_s: float,
        receiver: Receiver | None = None,
        state: Callable[[], PingMessage] = lambda: {"kind": "ping", "epoch": 0, "floor": 0},
    ) -> None:
        """Start the sockets' thread, but no worker yet."""
        self._cluster, self._targets, self.patience_s = cluster, targets, patience_s
        self._receiver, self._state = receiver, state
        self._key = _key_of(cluster)
        self.remotes: dict[str, Remote] = {}  # replaced as a whole, for other threads read it
        self._launches: dict[str, Launch] = {}
        self._endings: list[threading.Thread] = []
        self._ending_lock = threading.Lock()
        self._changed, self._here = threading.Event(), LOOPBACK
        self._ticked = self._pinged = self._kept_alive = time.monotonic()
        self.is_closing = False
        self._sockets = Sockets(self._key)
        self.soon = self._sockets.soon
        self._thread = threading.Thread(target=self._sockets.serve, args=[self._tick], daemon=True)
        self._thread.start()

    def start_all(self) -> dict[str, DeviceError]:
        """The hosts that failed. Those elsewhere go first, and singly: SSH may ask a password."""
        hosts, failures = self._cluster.hosts, dict[str, DeviceError]()

        def attempt(step: Callable[[str], None], host: str) -> None:
            try:
                step(host)
            except DeviceError as error:
                failures[host] = error

        local = [name for name, target in self._targets.items() if starts_here(hosts[name], target)]
        for name in (name for name in self._targets if name not in local):
            attempt(self._launch, name)
        self._here = own_address(launch.address[0] for launch in self._launches.values())
        with ThreadPoolExecutor() as pool:
            list(pool.map(partial(attempt, self._launch), local))
        for step in (self._connect, self._await_welcome):
            for name in list(self._launches):
                attempt(step, name)
        self.introduce()
        return failures

    def reach(self, host: str, may_ask: bool) -> Remote:
        """A new worker for a dismissed host, which is not yet in the pool. For any thread."""
        for ending in self._endings:  # it may need the same port
            ending.join()
        self._launch(host, may_ask)
        remote = self._connected(host)
        while not (remote.is_welcome or remote.fault or self.is_closing):
            if time.monotonic() > remote.heard + self.patience_s:
                remote.fault = self._silence_of(remote)
            time.sleep(0.01)
        if remote.fault or self.is_closing:
            self.soon(remote.disconnect)
            self._end_launch(host)
            raise HostLostError(host, remote.fault or "the pipeline is closed")
        return remote

    def admit(self, remote: Remote) -> None:
        """Take in a worker that was reached."""
        remote.heard = time.monotonic()
        if self._here == LOOPBACK and (here := own_address(remote.address[:1])) != LOOPBACK:
            self._here = here  # no other machine was there when the local workers started
            for name, local in self.remotes.items():
                host = self._cluster.hosts[name]
                if starts_here(host, self._targets[name]) and not host.address:
                    local.fault = f"its worker must start again, for '{remote.host}' to reach it"
        self.remotes = {**self.remotes, remote.host: remote}
        self.introduce()

    def dismiss(self, host: str) -> None:
        """Disconnect a host, and end its worker if latpred started it."""
        if remote := self.remotes.get(host):
            self.remotes = {name: x for name, x in self.remotes.items() if name != host}
            self.soon(remote.disconnect)
        self._end_launch(host)

    def process_id(self, host: str) -> int | None:
        """Of the process here that holds the host's worker, unless the user started it."""
        return self._launches[host].process_id

    def introduce(self) -> None:
        addresses = {host: remote.address for host, remote in self.remotes.items()}
        for host in addresses:
            self.tell(host, {"kind": "peers", "addresses": addresses})

    def tell(self, host: str, header: Message) -> None:
        """Send a message to a host's worker, from any thread."""
        self.soon(partial(self.remotes[host].send, header))

    def ping(self) -> None:
        """Only for the sockets' thread."""
        for remote in self.remotes.values():
            if remote.is_welcome and not remote.fault:
                remote.send(self._state())

    def check(self, hosts: Collection[str] | None = None) -> None:
        """Raise the first fault or refusal."""
        for host, remote in self.remotes.items():
            if hosts is not None and host not in hosts:
                continue
            if remote.fault:
                raise HostLostError(host, remote.fault)
            if remote.refusal:
                raise DeviceError(f"The host '{host}' cannot go on: {remote.refusal}.")
        if self.is_closing or not self._thread.is_alive():
            raise DeviceError("The pipeline is closed.")

    def wait(self, until: Callable[[], object], hosts: Collection[str] | None = None) -> None:
        """Wait for a condition, and raise any fault meanwhile."""
        while not until():
            self.check(hosts)
            self.pause()

    def pause(self) -> None:
        """Briefly, and less if a worker has news."""
        self._changed.wait(0.05)
        self._changed.clear()

    def close(self) -> None:
        self.is_closing = True
        for host in {*self.remotes, *self._launches}:
            self.dismiss(host)
        self._sockets.stop()
        for thread in (self._thread, *self._endings):
            thread.join()

    def _launch(self, host: str, may_ask: bool = True) -> None:
        given = self._cluster.hosts[host], self._targets[host], self._key, self._here
        self._launches[host] = Launch(host, *given, may_ask)

    def _end_launch(self, host: str) -> None:
        with self._ending_lock:
            if launch := self._launches.pop(host, None):
                (ending := threading.Thread(target=launch.close, daemon=True)).start()
                self._endings = [*(x for x in self._endings if x.is_alive()), ending]

    def _connected(self, host: str) -> Remote:
        if (launch := self._launches.get(host)) is None:
            raise DeviceError("The pipeline is closed.")
        remote = Remote(host, launch.address, self._sockets, self._receiver, self._changed.set)
        self.soon(remote.connect)
        return remote

    def _connect(self, host: str) -> None:
        self.remotes = {**self.remotes, host: self._connected(host)}

    def _await_welcome(self, host: str) -> None:
        try:
            self.wait(lambda: self.remotes[host].is_welcome, [host])
        except DeviceError:
            self.dismiss(host)
            raise

    def _tick(self) -> None:
        now = time.monotonic()
        paused_s, self._ticked = now - self._ticked, now
        for remote in self.remotes.values():
            remote.heard += paused_s if paused_s > _FROZEN_S else 0
            if now > remote.heard + self.patience_s and not remote.fault:
                remote.fault = self._silence_of(remote)
        if now > self._pinged + _PING_S:
            self._pinged = now
            self.ping()
        if now > self._kept_alive + _KEEP_ALIVE_S:
            self._kept_alive = now
            for launch in list(self._launches.values()):
                launch.keep_alive()

    def _silence_of(self, remote: Remote) -> str:
        if remote.is_welcome:
            return f"its worker gave no answer in {self.patience_s:g} s"
        by_hand = self._cluster.hosts[remote.host].worker
        remedy = "Start one there" if by_hand else "Give the host an 'address' and 'port' that work"
        return (
            f"no worker answered on {joined(*remote.address)} in {self.patience_s:g} s. "
            f"{remedy}, and check the firewall"
        )


def _key_of(cluster: Cluster) -> str:
    if cluster.key_file is not None:
        try:
            return read_key(cluster.key_file)
        except ValueError as error:
            raise ClusterError(str(error)) from None
    if by_hand := next((name for name, host in cluster.hosts.items() if host.worker), None):
        raise ClusterError(
            f"The worker of '{by_hand}' was started by hand, so the cluster file needs its key. "
            'Put key_file = "lab.key" on the first line.'
        )
    return new_key()
