"""Members of a run on stand-ins for Debian's resolver and for Gloo on macOS."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import latpred
from latpred.addresses import LOOPBACK, RouteEnds
from latpred.errors import TrainingError, UsageError
from latpred.training.running import client, launching
from latpred.training.running.channel import Channel
from tests.training.networks import labelled, perceptron

HUB, CAMERA = "192.0.2.1", "192.0.2.2"


@pytest.fixture
def on_hub(monkeypatch):
    given = {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "MASTER_ADDR": "hub"}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("socket.gethostbyname", lambda name: "127.0.1.1")
    monkeypatch.setattr("socket.getaddrinfo", lambda *_: [(2, 2, 0, "", ("127.0.1.1", 1))])
    monkeypatch.setattr(torch.distributed, "rendezvous", lambda *_, **__: pytest.fail("it met"))


def test_a_server_whose_name_resolves_to_loopback_still_needs_the_users_word(on_hub):
    with pytest.raises(UsageError, match="--trusted-network"):
        latpred.train(perceptron(), "fedavg", labelled(9))


@pytest.mark.parametrize("address", ["localhost", "127.0.0.1", "::1"])
def test_loopback_that_is_asked_for_is_one_machine(on_hub, monkeypatch, address):
    monkeypatch.setenv("MASTER_ADDR", address)
    assert launching.is_one_machine()


def addresses_of(machines, monkeypatch):
    """Each member has its machine's routes. Any other name there resolves to loopback."""
    here, store = threading.local(), torch.distributed.HashStore()
    monkeypatch.setattr(launching, "route_to", lambda host: here.routes.get(host))

    def member(rank):
        here.routes = machines[rank]
        return launching._own_address(store, rank, len(machines))

    with ThreadPoolExecutor(len(machines)) as pool:
        return list(pool.map(member, range(len(machines))))


def test_such_a_server_listens_where_its_clients_reach_it(on_hub, monkeypatch):
    hub, camera = {HUB: RouteEnds(HUB, HUB)}, {"hub": RouteEnds(CAMERA, HUB)}
    assert addresses_of([hub, hub, camera], monkeypatch) == [HUB, HUB, CAMERA]
    assert addresses_of([hub, hub], monkeypatch) == [LOOPBACK, LOOPBACK]


def test_a_link_local_server_is_refused_at_once(on_hub, monkeypatch):
    with pytest.raises(UsageError, match="IPv4 address"):
        addresses_of([{"hub": RouteEnds("fe80::2%2", "fe80::1%2")}], monkeypatch)


def test_a_client_leaves_a_dead_server_that_wakes_no_wait(monkeypatch):
    over = threading.Event()

    def wait(limit):
        over.wait(20)
        raise RuntimeError("timed out")

    monkeypatch.setattr(client, "_LEAST_PATIENCE_S", 0)
    monkeypatch.setattr(client.Client, "_work", lambda self: over.wait(20))
    group = SimpleNamespace(send=lambda *_: SimpleNamespace(wait=wait))
    with pytest.raises(TrainingError, match=r"server gave no sign of life for 0\.1 s"):
        client.Client(SimpleNamespace(timeout_s=0.1), Channel(group, 0), 1).run()
    over.set()
