"""A TFLite file's signatures: its named entry points, each with a graph of its own."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from latpred.errors import ModelError, suggest
from latpred.formats.options import InputOptions
from latpred.formats.tflite.stored import StoredModel, listed

_DEFAULT = "serving_default"
_MOST_NAMED = 8
Given = TypeVar("Given")


@dataclass(frozen=True)
class Signature:
    name: str = ""
    subgraph: int = 0
    inputs: Mapping[str, int] = field(default_factory=dict)  # the tensor for each of its names
    outputs: tuple[int, ...] = ()

    def by_tensor_names(self, options: InputOptions, names: Mapping[int, str]) -> InputOptions:
        """The options, in which an input may also have its name in the signature."""
        aliases = {x: names[i] for x, i in self.inputs.items() if x not in names.values()}

        def renamed(given: Mapping[str, Given]) -> dict[str, Given]:
            return {aliases.get(name, name): value for name, value in given.items()}

        options.check_names([*names.values(), *aliases])
        return replace(options, shapes=renamed(options.shapes), values=renamed(options.values))


def signatures_of(file: StoredModel) -> list[Signature]:
    found = []
    for entry in map(file.model.SignatureDefs, range(file.model.SignatureDefsLength())):
        inputs = map(entry.Inputs, range(entry.InputsLength()))
        outputs = map(entry.Outputs, range(entry.OutputsLength()))
        found.append(
            Signature(
                _decoded(entry.SignatureKey()),
                entry.SubgraphIndex(),
                {_decoded(x.Name()): x.TensorIndex() for x in inputs},
                tuple(sorted({x.TensorIndex() for x in outputs})),
            )
        )
    return found


def choose(signatures: list[Signature], name: str | None) -> Signature:
    """The named one, or else `serving_default`, or else the first."""
    by_name = {signature.name: signature for signature in signatures}
    if name is None:
        return by_name.get(_DEFAULT) or next(iter(signatures), Signature())
    if not signatures:
        raise ModelError("Leave out --signature: this TFLite file has none.")
    if name not in by_name:
        raise ModelError(f"There is no signature '{name}'. {suggest(name, list(by_name))}")
    return by_name[name]


def about_others(signatures: list[Signature], chosen: Signature) -> list[str]:
    """The assumption that names the signatures which were not read."""
    others = [f"'{x.name[:100]}'" for x in signatures if x is not chosen]
    more = f" and {len(others) - _MOST_NAMED} more" if others[_MOST_NAMED:] else ""
    note = (
        f"This is for the signature '{chosen.name[:100]}'. The file also has "
        f"{', '.join(others[:_MOST_NAMED])}{more}. --signature chooses."
    )
    return [note] if others else []


def input_names(file: StoredModel, signature: Signature) -> dict[int, str]:
    """Those of a signature whose graph is not the first.

    The agent knows the signature by them. So where the tensors' own names would not tell it from
    another, each is the signature's name and the input's.
    """

    def own_names(number: int) -> dict[int, str]:
        graph = file.subgraph(number)
        indices = sorted(listed(graph.InputsAsNumpy()))
        return {index: _decoded(graph.Tensors(index).Name()) for index in indices}

    names = own_names(signature.subgraph)
    if not names:
        raise ModelError(f"Choose another signature: '{signature.name}' has no inputs.")
    rivals = {0, *(x.subgraph for x in signatures_of(file))} - {signature.subgraph}
    own = set(names.values()) - {""}
    if len(own) == len(names) and all(own != set(own_names(x).values()) for x in rivals):
        return names
    by_index = sorted((index, name) for name, index in signature.inputs.items())
    return {index: f"{signature.name}:{name}" for index, name in by_index}


def _decoded(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")
