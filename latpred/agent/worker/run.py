"""What a worker does for one coordinator, from its greeting to its farewell."""

from __future__ import annotations

import gc
import json
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from ..measure.machine import return_freed_memory
from ..protocol.pipeline import (
    ChunkMessage,
    LinkEmulation,
    Message,
    PeersMessage,
    PingMessage,
    ProbeMessage,
    ReadyMessage,
    RefusalError,
    RefusalMessage,
    TimedMessage,
    TimeMessage,
    TransferLabel,
    WorkerStats,
    WorkOrder,
    epoch_of,
)
from ..runtimes import RuntimeSession
from .channel import opened
from .host_stages import HostStages
from .loading import PieceStore
from .peer import EmulatedPeer, Peer
from .sockets import Sockets
from .tensors import check_tensor
from .timing import ModelTimer
from .transfer import Inbox, Outbox

MOST_PROBE_BYTES = 16 << 20
_MOST_ORDER_BYTES = 64 << 20
_SPIN_S, _LAST_STEP_S = 0.03, 600


class SendMessage(Protocol):
    def __call__(self, header: Message, payload: Any = b"") -> None: ...


class WorkerRun:
    """An epoch is one plan. Whatever belongs to an earlier one is dropped."""

    def __init__(self, sockets: Sockets, scratch: Path, tell: SendMessage) -> None:
        """Begin a run without stages."""
        self._sockets, self.tell = sockets, tell
        self.to_coordinator = Outbox(tell)
        self._inbox, self._store = Inbox(self._admits), PieceStore(scratch)
        self._addresses: dict[str, tuple[str, int]] = {}
        self._peers: dict[str, Peer] = {}
        self._emulated: dict[str, LinkEmulation] = {}
        self._timer = ModelTimer(self._store)
        self._current: HostStages | None = None
        self._prepared: HostStages | None = None
        self._contention = 1.0
        self._is_over = False

    def close(self) -> None:
        self._is_over = True
        for host in list(self._peers):
            self._sockets.discard(self._peers.pop(host).dealer)
        for stages in filter(None, (self._current, self._prepared)):
            stages.stop()
            stages.wait(1)  # a runtime may crash if the process ends under it
        self._timer.stop()
        self._store.close()

    def soon(self, job: Callable[[], None]) -> None:
        """Hand a job to the sockets' thread."""
        self._sockets.soon(partial(self._guarded, job))

    def to_peer(self, host: str) -> Outbox:
        """The outbox to another worker."""
        if host not in self._addresses:  # it has gone, and the next epoch replays these frames
            return Outbox(lambda header, payload: None)
        if host not in self._peers:
            address, port = self._addresses[host]
            dealer = self._sockets.dealer(address, partial(self._from_peer, host))
            dealer.connect(self._sockets.endpoint(address, port))
            if emulation := self._emulated.get(host):
                self._peers[host] = EmulatedPeer(self._sockets, dealer, emulation)
            else:
                self._peers[host] = Peer(self._sockets, dealer)
            self._peers[host].outbox.put({"what": "probe"})  # to time a round trip
        return self._peers[host].outbox

    def take_chunk(self, sender: bytes, header: ChunkMessage, payload: memoryview) -> None:
        """Take a chunk, and act on its transfer once that is whole."""
        if (transfer := self._inbox.take(sender, header, payload)) is None:
            return
        label, data = transfer
        if label["what"] == "piece":
            self._store.add(data)
        elif label["what"] == "weight":
            self._store.add_weight(label, data)
        elif label["what"] == "order":
            self._prepare(json.loads(data.tobytes()))
        elif label["what"] == "start":
            if stages := self._stages_of(label["epoch"]):
                stages.start(label)
        elif label["what"] in ("input", "tensor") and (stages := self._stages_of(label["epoch"])):
            stages.take(label, data)

    def take_request(self, header: Message) -> None:
        """Act on a message from the coordinator."""
        if header["kind"] == "ack":
            self.to_coordinator.acknowledge(header["number"], header.get("held_s", 0.0))
        elif header["kind"] == "ping":
            self._report_stats(header)
        elif header["kind"] == "peers":
            self._update_peers(header)
        elif header["kind"] == "probe":
            self._probe(header)
        elif header["kind"] == "time":
            threading.Thread(target=self._time, args=[header], daemon=True).start()
        elif header["kind"] == "spin":
            self._measure_contention()
        else:
            raise RefusalError(f"a message has the unknown kind '{header['kind']}'")

    def _report_stats(self, header: PingMessage) -> None:
        stages = self._stages_of(header["epoch"]) or self._current
        if stages:
            stages.forget(int(header["floor"]))
        links = {host: peer.outbox.stats() for host, peer in self._peers.items()}
        report = WorkerStats(at_s=time.monotonic(), links=links, contention=self._contention)
        if stages:
            report = {**report, **stages.stats()}
        if peak_bytes := _peak_bytes():
            report["peak_bytes"] = peak_bytes
        self.to_coordinator.put({"what": "figures"}, json.dumps(report).encode())

    def _update_peers(self, header: PeersMessage) -> None:
        """Connections to those that have gone or moved are closed."""
        addresses = dict(header["addresses"])
        for host in list(self._peers):
            if addresses.get(host) != self._addresses[host]:
                self._sockets.discard(self._peers.pop(host).dealer)
        self._addresses = addresses

    def _probe(self, header: ProbeMessage) -> None:
        """Time a transfer to a peer, up to its acknowledgement."""
        if not 0 <= header["size_bytes"] <= MOST_PROBE_BYTES:
            raise RefusalError("a probe is past the limit of 16 MB")
        outbox, data = self.to_peer(header["to"]), bytes(header["size_bytes"])
        began = time.monotonic()

        def report() -> None:
            cpu_s = time.process_time(), self._peers[header["to"]].cpu_s
            self.tell({"kind": "probed", "seconds": time.monotonic() - began, "cpu_s": cpu_s})

        outbox.put({"what": "probe"}, data, report)

    def _time(self, header: TimeMessage) -> None:
        try:
            answer: Message = TimedMessage(kind="timed", mean_ms=self._timer.mean_ms(header))
        except Exception as error:  # no message may take the worker down
            answer = refusal_of(error)
        self.soon(partial(self.tell, answer))

    def _measure_contention(self) -> None:
        """See how much longer a little work takes than the time that a core gives to it."""

        def compare() -> None:
            began, cpu_s = time.monotonic(), time.thread_time()
            while time.thread_time() < cpu_s + _SPIN_S:
                pass
            self._contention = (time.monotonic() - began) / (time.thread_time() - cpu_s)

        threading.Thread(target=compare, daemon=True).start()

    def _admits(self, label: TransferLabel, size_bytes: int) -> bool:
        what = label["what"]
        if label["what"] in ("input", "tensor"):
            if (stages := self._stages_of(label["epoch"])) is None:
                return False
            check_tensor(stages.specs, label, size_bytes)
        elif what not in ("piece", "weight"):
            most = {"order": _MOST_ORDER_BYTES, "probe": MOST_PROBE_BYTES, "start": 0}[what]
            if size_bytes > most:
                raise RefusalError(f"a transfer of {size_bytes} bytes is too large for its kind")
        return True

    def _stages_of(self, epoch: int) -> HostStages | None:
        """The first word of a prepared epoch makes it the present one."""
        if self._prepared and self._prepared.epoch == epoch:
            if self._current:
                self._current.stop()
            self._current, self._prepared = self._prepared, None
            for outbox in (self.to_coordinator, *(peer.outbox for peer in self._peers.values())):
                outbox.withdraw(lambda label: (epoch_of(label) or epoch) < epoch)
        return self._current if self._current and self._current.epoch == epoch else None

    def _prepare(self, order: WorkOrder) -> None:
        epoch = int(order["epoch"])
        ended = self._end_stages() if order.get("is_exclusive") else []

        def load() -> None:
            if order.get("is_exclusive"):
                _make_room(ended)
            try:
                self.soon(partial(ready, self._store.load(order)))
            except Exception as error:  # each runtime has its own types of error
                cause = str(error).strip()[:2000] or type(error).__name__
                failed = ReadyMessage(kind="ready", epoch=epoch, error=cause)
                failed["is_refusal"] = isinstance(error, RefusalError)
                self.soon(partial(self.tell, failed))

        def ready(sessions: list[RuntimeSession]) -> None:
            if any(stages and stages.epoch >= epoch for stages in (self._current, self._prepared)):
                return
            if self._prepared:
                self._prepared.stop()
            self._prepared = HostStages(order, sessions, self)
            self.tell({"kind": "ready", "epoch": epoch, "error": None})

        self._connect(order)
        threading.Thread(target=load, daemon=True).start()

    def _end_stages(self) -> list[HostStages]:
        ended = [stages for stages in (self._current, self._prepared) if stages]
        self._current = self._prepared = None
        for stages in ended:
            stages.stop()
        return ended

    def _connect(self, order: WorkOrder) -> None:
        self._emulated = order.get("emulated", {})
        for host in [
            x for x, peer in self._peers.items() if peer.emulation != self._emulated.get(x)
        ]:
            self._sockets.discard(self._peers.pop(host).dealer)
        for host in {host for hosts in order["routes"].values() for host in hosts}:
            self.to_peer(host)
        for host, peer in self._peers.items():
            peer.channel.bundles = host in order.get("bundling", ())

    def _from_peer(self, host: str, frames: list[Any]) -> None:
        def read() -> None:
            for header, _ in opened(frames):
                if header["kind"] == "refused":
                    raise RefusalError(f"{host} says that {header['cause']}")
                if header["kind"] == "ack":  # one that has left the run shows as a stalled link
                    self._peers[host].acknowledge(header)

        self._guarded(read)

    def _guarded(self, job: Callable[[], None]) -> None:
        try:
            if not self._is_over:
                job()
        except Exception as error:  # no message may take the worker down
            self.tell(refusal_of(error))


def _make_room(ended: list[HostStages]) -> None:
    while ended:
        ended.pop().wait(_LAST_STEP_S)
    gc.collect()  # lanes and their stages refer to each other
    return_freed_memory()


def _peak_bytes() -> int | None:
    try:
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) << 10
    except (OSError, IndexError):
        return None


def refusal_of(error: Exception) -> RefusalMessage:
    """The message that tells a sender what went wrong."""
    cause = f"a message is malformed ({type(error).__name__}: {error})"
    if isinstance(error, OSError):
        cause = f"it cannot store a stage ({error.strerror}): free some space, or set TMPDIR"
    return {
        "kind": "refused",
        "cause": (str(error) if isinstance(error, RefusalError) else cause)[:500],
    }
