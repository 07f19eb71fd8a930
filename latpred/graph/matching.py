"""Pairs the layers of two graphs by their structure, in time linear in their size.

A layer's *ancestry* is a hash of all that leads to it, and its *future* of all that follows. One
edit leaves every other layer with one of the two intact. Between several edits, pairs spread to
neighbours that look the same. Neither depends on names, or on the order of branches.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Flag, auto

from latpred.graph.operators import kind_of, macs_of, operator_of
from latpred.graph.structure import Graph, Layer, Shape

_RADIUS = 2  # of the surroundings that make a layer recognisable by themselves


@dataclass(frozen=True, slots=True)
class LayerForm:
    """What a layer does, whatever the size of its tensors. Defaults are left empty."""

    kind: str
    activation: str
    kernel: Shape = ()
    stride: Shape = ()
    dilation: Shape = ()


@dataclass(frozen=True, slots=True)
class LayerSignature:
    """What decides a layer's cost, without the settings that exporters spell in different ways."""

    form: LayerForm
    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...]
    weights: tuple[Shape, ...]
    dtypes: tuple[str, ...]
    macs: int


def signature_of(layer: Layer) -> LayerSignature:
    operator, attrs = operator_of(layer.op), layer.attrs
    weights = [x for x in map(layer.optional, operator.weight_inputs) if x and x.constant]
    window: list[Shape] = []
    if operator.windowed:
        size = attrs.get("kernel_shape") or (weights[0].shape[2:] if weights else ())
        steps = [tuple(attrs.get(name) or ()) for name in ("strides", "dilations")]
        window = [tuple(size), *(x if max(x, default=1) > 1 else () for x in steps)]
    return LayerSignature(
        LayerForm(kind_of(layer), str(attrs.get("activation") or ""), *window),
        tuple(sorted(map(layer.image_shape, layer.activations))),
        tuple(map(layer.image_shape, layer.outputs)),
        tuple(x.shape for x in weights[:1]),
        tuple(x.dtype for x in (*layer.outputs[:1], *weights[:1])),
        macs_of(layer),
    )


class _Side:
    """One graph, with its layers as numbers, and what each may be recognised by."""

    def __init__(self, graph: Graph) -> None:
        layers = graph.layers
        maker = {tensor: n for n, layer in enumerate(layers) for tensor in layer.outputs}
        self.before = [[maker[x] for x in layer.activations if x in maker] for layer in layers]
        self.after: list[list[int]] = [[] for _ in layers]
        for n, sources in enumerate(self.before):
            for source in sources:
                self.after[source].append(n)
        self.partner: list[int | None] = [None] * len(layers)
        signatures = list(map(signature_of, layers))
        exact, form = list(map(hash, signatures)), [hash(x.form) for x in signatures]
        forwards, backwards = range(len(layers)), range(len(layers))[::-1]
        self.keys: dict[str, Sequence[Hashable]] = {
            "name": [layer.name for layer in layers],
            "exact": exact,
            "form": form,
            "category": [operator_of(layer.op).category for layer in layers],
            "ancestry": _chained(exact, self.before, forwards),
            "future": _chained(exact, self.after, backwards),
            "form ancestry": _chained(form, self.before, forwards),
            "form future": _chained(form, self.after, backwards),
            "end": [object() if x else own for own, x in zip(form, self.after, strict=True)],
            "surroundings": self._surroundings(exact),
        }

    def _surroundings(self, labels: list[int]) -> list[int]:
        for _ in range(_RADIUS):
            labels = [
                hash((own, *(tuple(sorted(labels[n] for n in x)) for x in (before, after))))
                for own, before, after in zip(labels, self.before, self.after, strict=True)
            ]
        return labels

    def places(self, numbers: Sequence[int | None]) -> list[int]:
        """For each layer, the last paired one that leads to it, by the number of that pair."""
        found: list[int] = []
        for sources in self.before:
            nearest = (found[n] if (pair := numbers[n]) is None else pair for n in sources)
            found.append(max(nearest, default=-1))
        return found

    def unpaired(self, numbers: Iterable[int]) -> Iterator[int]:
        return (n for n in numbers if self.partner[n] is None)

    def grouped(self, numbers: Iterable[int], by: Sequence[str]) -> dict[Hashable, list[int]]:
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for n in dict.fromkeys(self.unpaired(numbers)):
            groups[tuple(self.keys[name][n] for name in by)].append(n)
        return groups


def _chained(labels: list[int], links: list[list[int]], order: Iterable[int]) -> list[int]:
    hashes = labels.copy()
    for n in order:
        hashes[n] = hash((labels[n], *sorted(hashes[x] for x in links[n])))
    return hashes


class _Reach(Flag):
    NEIGHBOURS = 0  # of layers that are paired already
    ANYWHERE = auto()
    TIES = auto()  # layers that the key cannot tell apart are paired in order


_NEAR, _UNIQUE, _NEAR_TIES = _Reach.NEIGHBOURS, _Reach.ANYWHERE, _Reach.TIES
_ALL = _Reach.ANYWHERE | _Reach.TIES
# The surest evidence comes first.
_PASSES: tuple[tuple[tuple[str, ...], _Reach], ...] = (
    (("ancestry", "future"), _ALL),
    # Only a name can say which of several equal blocks was removed.
    (("ancestry", "name"), _UNIQUE),
    (("future", "name"), _UNIQUE),
    (("ancestry",), _UNIQUE),
    (("future",), _UNIQUE),
    (("ancestry",), _ALL),
    (("future",), _ALL),
    # The same architecture in other sizes.
    (("form ancestry", "form future", "exact"), _ALL),
    (("form ancestry", "form future"), _ALL),
    # What lies between edits.
    (("surroundings",), _UNIQUE),
    (("exact",), _NEAR),
    (("exact",), _NEAR_TIES),
    (("end",), _UNIQUE),  # or a head could pass for the start of an added block
    (("form ancestry",), _UNIQUE),
    (("form future",), _UNIQUE),
    (("place", "exact"), _ALL),
    # The edits themselves, and layers that moved.
    (("form",), _NEAR_TIES),
    (("category",), _NEAR_TIES),
    (("exact",), _ALL),
    (("place", "form"), _ALL),
    (("place", "category"), _ALL),
)


def match_layers(old: Graph, new: Graph) -> dict[Layer, Layer]:
    """Each old layer's counterpart, which may have changed. Removed and added ones are left out."""
    a, b = _Side(old), _Side(new)
    for by, reach in _PASSES:
        if None not in a.partner or None not in b.partner:
            break
        if "place" in by:
            a.keys["place"] = a.places([None if x is None else n for n, x in enumerate(a.partner)])
            b.keys["place"] = b.places(b.partner)
        _pair(a, b, by, reach)
    return {old.layers[n]: new.layers[m] for n, m in enumerate(a.partner) if m is not None}


def _pair(a: _Side, b: _Side, by: Sequence[str], reach: _Reach) -> None:
    """A tie is broken only when nothing else is left, and its outcome spreads before the next."""
    spreading = [(n, m) for n, m in enumerate(a.partner) if m is not None]
    ties: list[Iterator[tuple[int, int]]] = []

    def join(n: int, m: int) -> None:
        a.partner[n], b.partner[m] = m, n
        spreading.append((n, m))

    def offer(olds: Iterable[int], news: Iterable[int]) -> None:
        others = b.grouped(news, by)
        for key, own in a.grouped(olds, by).items():
            theirs = others.get(key, [])
            if len(own) == len(theirs) == 1:
                join(own[0], theirs[0])
            elif theirs and _Reach.TIES in reach:
                ties.append(zip(a.unpaired(own), b.unpaired(theirs), strict=False))

    if _Reach.ANYWHERE in reach:
        offer(range(len(a.partner)), range(len(b.partner)))
        ties.reverse()
    while spreading or ties:
        if spreading:
            n, m = spreading.pop()
            offer(a.before[n], b.before[m])
            offer(a.after[n], b.after[m])
        elif tie := next(ties[-1], None):
            join(*tie)
        else:
            ties.pop()
