"""A prediction's rows while their times are worked out, before each becomes a `KernelTime`."""

from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass

from latpred.profiles.prediction import KernelTime

# A frozen dataclass takes five times as long to create, so a row is made as this and then recast.
_Draft = make_dataclass("_Draft", KernelTime.__slots__, slots=True)


@dataclass(frozen=True)
class KernelRows:
    """Kernels that are alike share one of `alike`. The other columns hold what sets them apart."""

    alike: Sequence[KernelTime]
    layers: Sequence[tuple[str, ...]]
    modules: Sequence[str | None]
    live_bytes: Sequence[int]

    @staticmethod
    def of(kernels: Sequence[KernelTime]) -> tuple["KernelRows", list[float]]:
        """Also their times."""
        layers, modules = [x.layers for x in kernels], [x.module for x in kernels]
        rows = KernelRows(kernels, layers, modules, [x.live_bytes for x in kernels])
        return rows, [x.latency_ms for x in kernels]

    def followed_by(self, row: KernelTime) -> "KernelRows":
        """With one more row, which has no layers."""
        return KernelRows(
            [*self.alike, row], [*self.layers, ()], [*self.modules, None], [*self.live_bytes, 0]
        )

    def lasting(self, times_ms: Sequence[float]) -> list[KernelTime]:
        columns = self.alike, self.layers, times_ms, self.modules, self.live_bytes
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
            for x, layers, ms, module, live in zip(*columns, strict=True)
        ]
        for kernel in kernels:
            kernel.__class__ = KernelTime
        return kernels
