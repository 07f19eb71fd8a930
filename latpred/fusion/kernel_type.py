"""What a predictor is fitted for. Only this file writes and reads the text of a kernel's type."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from latpred.graph.operators import FORMER_KINDS, OPERATORS
from latpred.graph.traits import Category

FORWARD, BACKWARD, OPTIMISER = "forward", "backward", "optimiser"

_STORED = re.compile(
    rf"(?:(?P<phase>{FORWARD}|{BACKWARD})(?P<first>-first)?:)?"
    r"(?P<kind>.*?)(?:\[(?P<precision>\w+)\])?(?:/(?P<form>[^/]*)/(?P<layout>[^/]*))?",
    re.DOTALL,
)

# Kinds that are one computation under several names.
_SYNONYMS = (
    ("Gemm", "MatMul", "MatMul.batched"),
    tuple(op for op, row in OPERATORS.items() if row.category is Category.VIEW),
)


@dataclass(frozen=True)
class KernelType:
    """A profile stores it as its `str`, such as `backward:Conv[int8]/pointwise/plain`."""

    kind: str  # the operator and its variant, or the name of a pattern
    precision: str = ""  # empty for float32
    form: str = ""  # which of the runtime's implementations it gets
    layout: str = "plain"  # of its output
    phase: str = ""  # of a training step
    is_first: bool = False  # in the backward phase: its input needs no gradient

    @staticmethod
    def parse(text: str) -> "KernelType":
        """Read a type as a profile stores it."""
        match = _STORED.fullmatch(text)
        assert match is not None  # `kind` matches any text
        parts = {name: part for name, part in match.groupdict().items() if part is not None}
        is_first = parts.pop("first", None) is not None
        return KernelType(**parts, is_first=is_first)

    @staticmethod
    def from_label(label: str) -> "KernelType":
        """The kind and precision of a kernel that a prediction names."""
        return KernelType.parse(label.partition("+")[0])

    @property
    def op(self) -> str:
        """The operator, without its variant."""
        domain, colon, name = self.kind.rpartition(":")
        return domain + colon + name.partition(".")[0]

    @property
    def former_kind(self) -> str:
        """Its kind before its variant had a name of its own."""
        return FORMER_KINDS.get(self.kind, self.kind)

    @property
    def is_quantised(self) -> bool:
        """Whether its precision is one of quantisation, and not just another element type."""
        return "int8" in self.precision or self.precision.endswith("_weights")

    @cached_property
    def family(self) -> "KernelType":
        """What it has in common with its other forms and layouts."""
        return KernelType(self.kind, self.precision, phase=self.phase, is_first=self.is_first)

    @property
    def synonyms(self) -> tuple["KernelType", ...]:
        """The types that a runtime computes with the same code, itself among them."""
        kinds = next((kinds for kinds in _SYNONYMS if self.kind in kinds), ())
        return tuple(replace(self, kind=k) for k in kinds) if kinds and not self.phase else (self,)

    @cached_property
    def text(self) -> str:
        """Its `str`, without a call."""
        phase = self.phase and f"{self.phase}{'-first' * self.is_first}:"
        return f"{phase}{label_of(self.kind, self.precision)}/{self.form}/{self.layout}"

    def __hash__(self) -> int:
        return hash(self.text)  # each prediction looks up every kernel's type

    def __str__(self) -> str:
        return self.text


def label_of(kind: str, precision: str = "", followers: tuple[str, ...] = ()) -> str:
    """How a prediction names a kernel, such as `Conv.depthwise[int8]+Relu`."""
    first = f"{kind}[{precision}]" if precision else kind
    return "+".join((first, *followers)) if followers else first
