"""Times the kernels of many built graphs in one pass through the forests, ahead of their turn."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import TypeVar
from weakref import WeakKeyDictionary

from latpred.errors import ProfileError
from latpred.graph.recipe import BuiltGraph
from latpred.graph.structure import Graph
from latpred.profiles.outline import Outline
from latpred.profiles.parts import outline_by_parts
from latpred.profiles.profile import Profile

Given = TypeVar("Given")
_AT_ONCE = 32  # the walks of many more would outgrow the processor's cache
_READY: WeakKeyDictionary[Graph, tuple[str, Outline]] = WeakKeyDictionary()


def timed_ahead(models: Iterable[Given], profile_of: Callable[[], Profile]) -> Iterator[Given]:
    """The same models, in order. It takes built graphs from them before they are asked for."""
    for are_built, run in groupby(models, lambda model: isinstance(model, BuiltGraph)):
        while are_built and (graphs := list(islice(run, _AT_ONCE))):
            yield from timed_in_place(graphs, profile_of)
        yield from run


def timed_in_place(models: Sequence[Given], profile_of: Callable[[], Profile]) -> Iterator[Given]:
    """It only looks ahead, so the caller may still change the list between two results."""
    for index, model in enumerate(models):
        coming = () if index % _AT_ONCE else models[index : index + _AT_ONCE]
        if graphs := [x for x in coming if isinstance(x, BuiltGraph)]:
            with suppress(ProfileError):  # each graph reports it in its turn
                _time(graphs, profile_of())
        yield model


def _time(graphs: Sequence[Graph], profile: Profile) -> None:
    outlines = {graph: x for graph in graphs if (x := outline_by_parts(graph, profile))}
    traced = profile.kernel_model.predict_together(
        [x.described for x in outlines.values()],
        [x.network for x in outlines.values() if x.network],
        wants_spread=profile.record.fit is None,
    )
    for (graph, outline), own in zip(outlines.items(), traced, strict=True):
        outline.traced = own
        _READY[graph] = profile.identity, outline


def built_outline(graph: Graph, profile: Profile) -> Outline | None:
    """As `outline_by_parts`, with its times if they are ready."""
    identity, outline = _READY.pop(graph, ("", None))
    return outline if identity == profile.identity else outline_by_parts(graph, profile)
