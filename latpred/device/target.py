"""What a profile is for: a device, a runtime, an execution provider and a thread count."""

import re
from dataclasses import dataclass
from pathlib import Path

from latpred.errors import UsageError, suggest
from latpred.files import home

RUNTIMES = ("onnxruntime",)  # the modules of agent/runtimes
MAX_THREADS = 1024


@dataclass(frozen=True)
class Target:
    device: str
    runtime: str = "onnxruntime"
    provider: str = "cpu"
    threads: int = 1

    @property
    def folder(self) -> Path:
        return profiles_folder() / self.device / f"{self.runtime}-{self.provider}-{self.threads}"

    @property
    def profile_command(self) -> str:
        usual = Target(self.device)
        chosen = {key: value for key, value in vars(self).items() if value != getattr(usual, key)}
        flags = "".join(f" --{key} {value}" for key, value in chosen.items())
        return f"latpred profile --device {self.device}{flags}"

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'s' if self.threads > 1 else ''}"
        return f"{self.device} ({self.runtime}, {self.provider}, {threads})"


def profiles_folder() -> Path:
    return home() / "profiles"


@dataclass(frozen=True)
class TargetQuery:
    """A device, and whatever else the user said about the target."""

    device: str
    runtime: str | None = None
    provider: str | None = None
    threads: int | None = None

    @staticmethod
    def parse(
        device: str,
        runtime: str | None = None,
        provider: str | None = None,
        threads: int | None = None,
    ) -> "TargetQuery":
        if runtime is not None:
            runtime = runtime.strip().lower()
            if runtime not in RUNTIMES:
                raise UsageError(
                    f"The runtime '{runtime}' is not supported. {suggest(runtime, RUNTIMES)}"
                )
        if provider is not None:
            provider = _plain_name("provider", provider).removesuffix("executionprovider")
        if threads is not None and not (type(threads) is int and 1 <= threads <= MAX_THREADS):
            raise UsageError(
                f"Cannot use {threads!r} threads. Give a number from 1 to {MAX_THREADS}."
            )
        return TargetQuery(_plain_name("device", device), runtime, provider, threads)

    def matches(self, target: Target) -> bool:
        return all(want in (None, getattr(target, key)) for key, want in vars(self).items())

    def with_defaults(self) -> Target:
        return Target(**{key: want for key, want in vars(self).items() if want is not None})


def _plain_name(what: str, name: str) -> str:
    """These names become folder names, so they can never be paths."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name.strip(), re.ASCII):
        raise UsageError(
            f"{name!r} is not a {what} name. Use up to 64 letters, digits, '.', '_' and '-'."
        )
    return name.strip().lower()
