"""The builtins for the operators that a stage gains."""

from collections.abc import Iterable
from dataclasses import replace

from latpred.formats.stage_parts import AddedOperator

_BUILTINS = {"ReduceMin": "REDUCE_MIN", "ReduceMax": "REDUCE_MAX", "Min": "MINIMUM"}


def as_builtins(operators: Iterable[AddedOperator]) -> list[AddedOperator]:
    builtins = []
    for added in operators:
        if added.op == "Clip":
            values, least, most = added.inputs
            raised = replace(added.output, name=f"{added.output.name}.raised")
            builtins.append(AddedOperator("MAXIMUM", (values, least), raised))
            builtins.append(AddedOperator("MINIMUM", (raised, most), added.output))
        else:
            builtins.append(replace(added, op=_BUILTINS.get(added.op, added.op.upper())))
    return builtins
