"""A prediction's rows while their times are worked out, before each becomes a `KernelTime`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, make_dataclass
from itertools import chain, repeat
from typing import Any

from latpred.profiles.prediction import KernelTime

# What sets a kernel apart from those that are alike: its layers, its module and its live bytes.
Place = tuple[tuple[str, ...], str | None, int]
_NOWHERE: Place = (), None, 0

# A frozen dataclass takes five times as long to create, so a row is made as this and then recast.
_Draft = make_dataclass("_Draft", KernelTime.__slots__, slots=True)


def kernel_time(*fields: Any) -> KernelTime:
    """Like `KernelTime`, given every field in order."""
    made: KernelTime = _Draft(*fields)
    made.__class__ = KernelTime
    return made


@dataclass(slots=True)
class KernelRows:
    """Kernels that are alike share one of `alike`. Rows beyond the `places` have no layers."""

    alike: Sequence[KernelTime]
    places: Iterable[Place]  # it can be gone through more than once

    @staticmethod
    def of(kernels: Sequence[KernelTime]) -> tuple["KernelRows", list[float]]:
        """Also their times."""
        places = [(x.layers, x.module, x.live_bytes) for x in kernels]
        return KernelRows(kernels, places), [x.latency_ms for x in kernels]

    def followed_by(self, row: KernelTime) -> "KernelRows":
        """With one more row, which has no layers."""
        return KernelRows([*self.alike, row], self.places)

    def lasting(self, times_ms: Sequence[float]) -> list[KernelTime]:
        rows = zip(self.alike, times_ms, strict=True)
        kernels = [
            _Draft(
                x.type,
                layers,
                ms,
                x.estimated,
                x.excess,
                x.macs,
                x.output_shapes,
                x.is_rough,
                x.is_measured,
                x.depends_on_data,
                x.oddness,
                x.by_roofline,
                module,
                x.moved_bytes,
                live,
            )
            for (x, ms), (layers, module, live) in zip(rows, chain(self.places, repeat(_NOWHERE)))  # noqa: B905
        ]
        for kernel in kernels:
            kernel.__class__ = KernelTime
        return kernels


@dataclass(slots=True)
class TimedRows:
    """A prediction's kernels until they are first read, which a search seldom does."""

    rows: KernelRows
    times_ms: Sequence[float]

    def __iter__(self) -> Iterator[KernelTime]:
        return iter(self.rows.lasting(self.times_ms))

    def __len__(self) -> int:
        return len(self.times_ms)
