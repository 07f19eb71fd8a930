"""Opens a runner on a device, by whichever way its address names."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from latpred.device import registry
from latpred.device.registry import Address
from latpred.device.runner import Runner
from latpred.device.transports.local import LocalTransport, local_python
from latpred.errors import DeviceError, UsageError, suggest
from latpred.profiles import library
from latpred.profiles.target import LOCAL, Target, TargetQuery, registered_devices

PathLike = str | os.PathLike[str]
# Gets a sentence that says what would be installed, and answers whether that may be done.
Consent = Callable[[str], bool]


@dataclass(frozen=True)
class Route:
    """What the user says about reaching a device. It adds to what is remembered."""

    host: str | None = None
    port: int | None = None
    ssh_config: PathLike | None = None
    python: str | None = None
    adb: str | None = None
    benchmark_model: PathLike | None = None

    def address_for(self, typed_name: str, runtime: str) -> Address:
        """A name that is new is tried as `ssh NAME` would, where letter case matters."""
        device = TargetQuery.parse(typed_name).device
        over_ssh = (self.host, self.port, self.ssh_config) != (None, None, None)
        over_adb = (self.adb, self.benchmark_model) != (None, None)
        if device == LOCAL and (over_ssh or over_adb):
            raise UsageError("`local` is this machine. Give another device a name of its own.")
        if over_adb and (over_ssh or self.python is not None):
            raise UsageError("A device is reached over SSH or over adb. Give the flags of one.")
        known = registry.stored_address(device) or Address(host=typed_name.strip())
        if self.adb is not None:
            known = Address(adb=self.adb, benchmark_model=known.benchmark_model)
        elif self.host is not None and self.host != known.host:
            # Another machine has its own port and its own Pythons.
            known = Address(host=self.host, ssh_config=known.ssh_config)
        if known.adb is None and over_adb:
            raise UsageError("--benchmark-model is for a phone. Add --adb SERIAL.")
        if known.adb is not None and (over_ssh or self.python is not None):
            raise UsageError(f"'{device}' is reached over adb. Add --host to use SSH instead.")
        python = self.python and (local_python(self.python) if device == LOCAL else self.python)
        return replace(
            known,
            port=known.port if self.port is None else self.port,
            ssh_config=_existing_file("--ssh-config", self.ssh_config) or known.ssh_config,
            benchmark_model=_existing_file("--benchmark-model", self.benchmark_model)
            or known.benchmark_model,
            pythons=known.pythons | ({} if python is None else {runtime: python}),
        )


def _existing_file(flag: str, given: PathLike | None) -> str | None:
    if given is None:
        return None
    path = Path(os.path.expanduser(given)).absolute()  # noqa: PTH111  (pathlib raises on `~nobody`)
    if not path.exists() or path.is_dir():
        raise UsageError(f"{flag}: there is no file {path}. Check the path.")
    return str(path)


def known_address(device: str) -> Address:
    """A device's stored address, or an error that says how to add one."""
    address = registry.stored_address(device)
    if address is not None:
        return address
    command = f"latpred doctor --device {device} --host USER@HOST (or --adb SERIAL)"
    if library.entries(device):
        raise DeviceError(
            f"latpred can predict for '{device}', but has no way to reach it, so it cannot run "
            "anything there. For this machine, use --device local. If you have such a device, "
            f"add it with: {command}"
        )
    raise DeviceError(
        f"Unknown device '{device}': latpred has no way to reach it. "
        f"{suggest(device, registered_devices())} To add it, run: {command}"
    )


@contextmanager
def connect(
    target: Target, address: Address | None = None, may_install: Consent = lambda what: False
) -> Iterator[Runner]:
    """An address that is given is remembered once it has reached the device."""
    address = address or known_address(target.device)
    with (
        open_device(target.device, address) as start,
        closing(start(target, may_install)) as runner,
    ):
        yield runner


@contextmanager
def open_device(
    device: str, address: Address, may_ask: bool = True
) -> Iterator[Callable[[Target, Consent], Runner]]:
    """One connection, on which runners for several targets can be started."""
    from latpred.device.agent_runner import AgentRunner

    def remember() -> None:
        if address != registry.stored_address(device):
            registry.remember(device, address)

    if address.adb is not None:
        from latpred.device.android.adb import Adb
        from latpred.device.android.phone import PhoneRunner

        adb = Adb(address.adb)
        remember()
        yield lambda target, _: PhoneRunner(target, adb, address.benchmark_model)
    elif address.host is not None:
        from latpred.device.transports.remote_python import find_python
        from latpred.device.transports.ssh import SshConnection, SshTransport

        def start_remotely(target: Target, may_install: Consent) -> Runner:
            python = find_python(ssh, target, address.pythons.get(target.runtime), may_install)
            remember()
            return AgentRunner(target, SshTransport(ssh, python))

        with closing(SshConnection(device, address, may_ask)) as ssh:
            stored = registry.stored_address(device) or Address()
            # A Python that is new is remembered only once it has been found.
            proven = dict(address.pythons.items() & stored.pythons.items())
            if replace(address, pythons=stored.pythons) != stored:
                registry.remember(device, replace(address, pythons=proven))
            yield start_remotely
    else:

        def start_locally(target: Target, may_install: Consent) -> Runner:
            runner = AgentRunner(target, LocalTransport(address.pythons.get(target.runtime)))
            remember()
            return runner

        yield start_locally
