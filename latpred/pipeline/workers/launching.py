"""Starts a host's worker on its device, or finds the one that the user started."""

from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress

from latpred.addresses import LOOPBACK, is_link_local, own_link_local, route_to, with_scope_of
from latpred.agent.protocol.measuring import WorkerReply, WorkerRequest
from latpred.device.agent_runner import AgentRunner
from latpred.device.connection import open_device
from latpred.device.registry import stored_address
from latpred.errors import DeviceError, LatpredError
from latpred.placement.cluster import Host
from latpred.profiles.target import LOCAL, Target

_START_TIMEOUT_S = 60
_OWN_NAMES = (LOOPBACK, "localhost", "::1")
_BY_HAND = 'start one there with `latpred worker`, and give the host worker = "ADDRESS:PORT"'


def starts_here(host: Host, target: Target) -> bool:
    """Whether latpred starts the host's worker on this machine."""
    return host.worker is None and target.device == LOCAL


def runs_here(host: Host, target: Target) -> bool:
    """Whether the host's worker is on this machine, whoever starts it."""
    if host.worker:
        return host.worker[0] in _OWN_NAMES
    address = stored_address(target.device)
    return address is not None and address.host is None and address.adb is None


def own_address(others: Iterable[str]) -> str:
    """This machine's address, as the first of the others that is elsewhere would reach it."""
    for other in others:
        with suppress(OSError, ValueError):
            if route := route_to(other):
                return route.own
    return LOOPBACK


def reached_from_here(reply: WorkerReply) -> str:
    """Where a worker listens. SSH came from this machine's end of a link-local address's link."""
    if not reply["ssh_client"] or not is_link_local(reply["host"]):
        return reply["host"]
    if own := own_link_local(reply["ssh_client"]):
        return with_scope_of(own, reply["host"])
    raise DeviceError(
        "Give the host an 'address' in the cluster file, such as its IPv4 address. SSH reached it "
        f"at {reply['host']}, which is link-local, and this machine is not on that link."
    )


class Launch:
    """A worker that latpred starts ends when its standard input closes, so even after a kill."""

    def __init__(
        self, name: str, host: Host, target: Target, key: str, here: str, may_ask: bool = True
    ) -> None:
        """Start the worker, unless the user did. `may_ask` lets SSH prompt for a password."""
        self._stack, self._may_ask = ExitStack(), may_ask
        self._runner: AgentRunner | None = None
        try:
            self.address = host.worker or self._start(host, target, key, here)
        except BaseException as error:
            self.close()
            if isinstance(error, LatpredError):
                raise DeviceError(f"Cannot start a worker for '{name}'. {error}") from error
            raise

    @property
    def process_id(self) -> int | None:
        """Of the process here that holds the worker, unless the user started it."""
        process = self._runner.agent.process if self._runner else None
        return process.pid if process else None

    def keep_alive(self) -> None:
        if self._runner:
            self._runner.agent.keep_alive()

    def close(self) -> None:
        self._stack.close()

    def _start(self, host: Host, target: Target, key: str, here: str) -> tuple[str, int]:
        device = target.device
        if (address := stored_address(device)) is None:
            raise DeviceError(
                f"latpred has no way to reach the device '{device}'. Add one with `latpred doctor "
                f"--device {device} --host USER@HOST`, or {_BY_HAND}."
            )
        if address.adb is not None:
            raise DeviceError(f"adb gives no Python on a phone. If it has one, {_BY_HAND}.")
        start = self._stack.enter_context(open_device(device, address, self._may_ask))
        runner = self._stack.enter_context(closing(start(target, lambda question: False)))
        assert isinstance(runner, AgentRunner)
        self._runner = runner
        runner.agent.use_every_core()
        listen = here if device == LOCAL else None
        if host.address:  # perhaps a router's, which the device cannot listen on itself
            is_own = host.address in _OWN_NAMES
            listen = host.address if is_own else "::" if ":" in host.address else "0.0.0.0"
        request = WorkerRequest(action="start_worker", key=key, host=listen, port=host.port or 0)
        reply = runner.agent.ask(request, b"", _START_TIMEOUT_S)
        return host.address or reached_from_here(reply), reply["port"]
