"""What a profile records about the machine and the runtime that it was measured on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    """Measurements can be pooled only while this stays the same."""

    runtime_version: str
    cpu: str

    def __str__(self) -> str:
        return f"runtime version {self.runtime_version} on {self.cpu}"


@dataclass(frozen=True)
class Setup:
    """What else is known about the device and its runtime."""

    package: str
    providers: tuple[str, ...]
    cores: int
    memory_bytes: int  # that are free
    disk_bytes: int
    governor: str | None = None
    precision: str | None = None
    total_memory_bytes: int | None = None
