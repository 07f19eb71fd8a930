"""Puts the cases of a group into one network, at several sizes each."""

from collections.abc import Iterable
from functools import cache

from latpred.device.writing import written
from latpred.errors import MeasurementError
from latpred.graph.structure import Dialect, Graph
from latpred.loading.models import Model
from latpred.lowering.conversion import lower
from latpred.lowering.rewriting import as_original
from latpred.profiler.networks.generator import Limits, draws_for
from latpred.profiler.networks.supplements import elementwise, movement, optimised, products
from latpred.profiler.networks.supplements.builder import Case, CaseBuilder, Group
from latpred.profiles.target import Target

# In the order of a rotation: a short profile gets the first ones.
GROUPS: dict[str, Group] = {
    "arithmetic": elementwise.ARITHMETIC,
    "reductions": elementwise.REDUCTIONS,
    "encoders": optimised.ENCODERS,
    "detection": movement.DETECTION,
    "resizing": movement.RESIZING,
    "indexing": movement.INDEXING,
    "masks": elementwise.MASKS,
    "functions": elementwise.FUNCTIONS,
    "einsum": products.EINSUM,
    "integer convolutions": products.INTEGER_CONVOLUTIONS,
    "fourier": products.FOURIER,
    "convolutions": products.CONVOLUTIONS,
    "index arithmetic": elementwise.INDEX_ARITHMETIC,
    "half precision": products.HALF_PRECISION,
    "decoders": optimised.DECODERS,
    "quantised": optimised.QUANTISED,
    "newer": elementwise.NEWER,
    "antialiasing": movement.ANTIALIASING,
    "other ranks": movement.OTHER_RANKS,
    "rare reductions": elementwise.RARE_REDUCTIONS,
}
# LiteRT's converter writes other forms of these, which the random networks have.
_ONLY_ONNX = ("encoders", "integer convolutions", "half precision")
# OpenVINO 2026.5 crashes on some of these, and skips a whole network for another.
_ONLY_ONNX_RUNTIME = ("decoders", "quantised")
_SIZES = ("tiny_case", "small_case", "medium_case", "large_case")
_LEAST_ROOM = 0.03


def supplement(name: str, cases: Iterable[Case], limits: Limits, dialect: Dialect) -> Graph:
    """The same arguments give the same network. A slow device gets smaller kernels."""
    b, cases = CaseBuilder(name, draws_for(name)), list(cases)
    b.draw.multiple = max(b.draw.multiple, 4)
    room = max(min(limits.multiply_adds / Limits.usual().multiply_adds, 1), _LEAST_ROOM)
    for size in _SIZES:
        b.resize(b.draw.between(size) * room)
        for case in cases:
            case(b)
    return as_original(lower(b.finish(), dialect))


def cases_for(group: str, target: Target) -> Group:
    """Those that a model for this runtime can hold."""
    if group in _ONLY_ONNX_RUNTIME and target.runtime != "onnxruntime":
        return {}
    if target.dialect is Dialect.ONNX:
        return GROUPS[group]
    if group in _ONLY_ONNX:
        return {}
    return {name: case for name, case in GROUPS[group].items() if _suits_litert(case)}


@cache
def _suits_litert(case: Case) -> bool:
    b = CaseBuilder("trial", draws_for("trial"))
    b.resize(b.draw.between(_SIZES[0]))
    case(b)
    try:
        written(Model("trial", lower(b.finish(), Dialect.LITERT)))
    except MeasurementError:
        return False
    return True
