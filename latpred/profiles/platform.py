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
    mixes_cores: bool = False

    def core_warnings(self) -> list[str]:
        text = (
            "No kind of core has one for each thread, so the threads ran on fast and slow cores, "
            "and times vary with where they land. Use fewer --threads."
        )
        return [text] if self.mixes_cores else []
