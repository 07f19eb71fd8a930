"""IONN (Jeong et al., 2018): in which order to send the weights to servers that lack them.

Each pass finds the fastest placement if uploading what is still missing counted for a share of its
time. That share halves from pass to pass, so the pieces that gain most for their size come first.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from latpred.errors import ClusterError
from latpred.placement.problem import Placement, Problem, Unit
from latpred.placement.solvers.choice import attempt

_SHARES = tuple(0.5**turn for turn in range(1, 7))  # down to 0.01


@dataclass(frozen=True)
class Piece:
    """The first has no units: it is how things stand before anything is sent."""

    host: str | None
    units: tuple[str, ...]
    size_bytes: int
    ready_ms: float  # since the upload began
    latency_ms: float | None  # the best from then on; None while the model cannot run at all


def upload_order(
    problem: Problem,
    final: Placement,
    max_cuts: int | None,
    seconds: float,
    present: Mapping[str, Collection[str]] | None = None,
) -> tuple[Piece, ...]:
    """Only what the `final` placement needs is sent, from the source, one piece after another.

    `present` has the weights that hosts hold already.
    """
    source, seconds = problem.source, seconds / (2 * len(_SHARES) + 2)
    held = {host: set((present or {}).get(host, ())) for host in problem.hosts}

    def missing_bytes(unit: Unit, host: str) -> int:
        lacking = (n for name, n in unit.weights.items() if name not in held[host])
        return 0 if host == source else sum(lacking)

    def upload_ms(size_bytes: int, host: str) -> float:
        if size_bytes and (source, host) not in problem.links:
            raise ClusterError(f"No link leads from {source} to {host} for its weights. Add one.")
        return problem.links[source, host].busy_ms(size_bytes) if size_bytes else 0.0

    def best(share: float | None) -> tuple[Placement, float]:
        """Without a share, only what is there already may be used."""
        units = [
            replace(
                unit,
                ms={
                    host: ms + (share or 0) * upload_ms(missing_bytes(unit, host), host)
                    for host, ms in unit.ms.items()
                    if not missing_bytes(unit, host) or (share and host == final[unit.name])
                },
            )
            for unit in problem.units
        ]
        search = attempt(replace(problem, units=tuple(units)), "latency", max_cuts, seconds, "auto")
        return search.placement_of(search.best) if search.best else {}, search.value

    def latency_ms() -> float | None:
        placement, value = best(None)
        return value if placement else None

    pieces = [Piece(None, (), 0, 0.0, latency_ms())]
    for share in (*_SHARES, None):
        wanted = best(share)[0] if share else final
        for host in problem.hosts:
            units = [
                x for x in problem.units if wanted.get(x.name) == host and missing_bytes(x, host)
            ]
            sizes = {x: n for unit in units for x, n in unit.weights.items() if x not in held[host]}
            if size := sum(sizes.values()):
                held[host].update(sizes)
                ready_ms = pieces[-1].ready_ms + upload_ms(size, host)
                pieces.append(
                    Piece(host, tuple(x.name for x in units), size, ready_ms, latency_ms())
                )
    return tuple(pieces)
