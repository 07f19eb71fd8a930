"""Workers at link-local IPv6 addresses, in a network namespace of the test's own."""

import shutil
import subprocess
import sys

import pytest

from latpred.addresses import split_address
from latpred.agent.worker.keys import new_key
from latpred.agent.worker.sockets import Sockets
from latpred.errors import DeviceError
from latpred.pipeline.workers import launching

LINK = "ip link set lo up && for x in 1 2; do ip address add fe80::$x/64 dev lo nodad; done"
# Each side is given the other's address with a scope that it does not have.
SCRIPT = """
from latpred.agent.worker.keys import new_key
from latpred.agent.worker.sockets import Sockets
from latpred.pipeline.workers.launching import own_address, reached_from_here

key = new_key()
device, here = Sockets(key), Sockets(key)
router, port = device.listen("fe80::1%lo", 0, lambda frames: device.stop())
reached = reached_from_here({"host": "fe80::1%wlan0", "port": port, "ssh_client": "fe80::2%wlan0"})
here.listen(own_address([reached]), 0, print)
dealer = here.dealer(reached, print)
dealer.connect(here.endpoint("fe80::1%wlan0", port))
dealer.send(b"hello")
device.serve(lambda: None)
here.close()
print(reached)
"""


def test_each_machine_reaches_a_link_local_worker_through_its_own_interface():
    namespace = ["unshare", "--map-root-user", "--net", "sh", "-c"]
    if not shutil.which("unshare") or subprocess.run([*namespace, LINK]).returncode:
        pytest.skip("it needs user namespaces, iproute2 and IPv6")
    command = [*namespace, f'{LINK} && exec "$0" -c "$1"', sys.executable, SCRIPT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stdout == "fe80::1%1\n", done.stderr


def test_a_link_that_this_machine_is_not_on_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("socket.if_nameindex", list)
    with pytest.raises(DeviceError, match="Give the host an 'address'"):
        launching.reached_from_here({"host": "fe80::1%eth0", "port": 1, "ssh_client": "fe80::2"})


def test_a_link_local_address_is_written_with_its_interface():
    assert split_address("[fe80::1%eth0]:80") == ("fe80::1%eth0", 80)
    sockets = Sockets(new_key())
    with pytest.raises(ValueError, match="as in fe80::1%eth0"):
        sockets.listen("fe80::1", 0, print)
    sockets.close()
