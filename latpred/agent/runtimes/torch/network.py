"""A PyTorch module with fresh weights, built from a program: one submodule for each layer."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ....torch_program import ProgramConstant, ProgramStep, TorchProgram
from .layers import LAYERS

_SLOTS = ("weight", "bias", "running_mean", "running_var")


class TorchLayer(nn.Module):
    def __init__(self, step: ProgramStep, made: dict[str, Tensor]) -> None:
        """Make the layer's weights."""
        super().__init__()
        self.op, self.settings = step["op"], dict(step["settings"])
        self.slots: list[str | None] = []  # for each operand; None for an activation
        for operand in step["inputs"]:
            if isinstance(operand, str):
                self.slots.append(None)
                continue
            taken = sum(map(bool, self.slots))
            self.slots.append(slot := _SLOTS[taken] if taken < len(_SLOTS) else f"weight{taken}")
            if operand["name"] not in made:
                made[operand["name"]] = _initial(operand)
            if isinstance(tensor := made[operand["name"]], nn.Parameter):
                self.register_parameter(slot, tensor)
            else:
                self.register_buffer(slot, tensor, self.op == "BatchNormalization")

    def forward(self, *activations: Tensor) -> Any:
        given, self.settings["training"] = iter(activations), self.training
        operands = [getattr(self, slot) if slot else next(given) for slot in self.slots]
        return LAYERS[self.op](self.settings, *operands)


def _initial(operand: ProgramConstant) -> Tensor:
    dtype, centre, spread = getattr(torch, operand["dtype"]), operand["centre"], operand["spread"]
    if operand["value"] is not None:
        return torch.tensor(operand["value"], dtype=dtype)
    tensor = torch.full(tuple(operand["shape"]), centre, dtype=dtype)
    if spread:
        tensor.uniform_(centre - spread, centre + spread)
    return nn.Parameter(tensor) if operand["learns"] else tensor


class TorchNetwork(nn.Module):
    def __init__(self, program: TorchProgram) -> None:
        """Make a submodule for each layer."""
        super().__init__()
        self.program, made = program, dict[str, Tensor]()
        for index, step in enumerate(program["steps"]):
            is_usable = re.fullmatch(r"[a-z]+\d+", step["name"]) and not hasattr(self, step["name"])
            self.add_module(step["name"] if is_usable else f"layer_{index}", TorchLayer(step, made))
        self._reads = [[x for x in s["inputs"] if isinstance(x, str)] for s in program["steps"]]
        self._last_reader = {name: i for i, names in enumerate(self._reads) for name in names}
        self._last_reader.update(dict.fromkeys(program["outputs"], -1))

    def forward(self, x: Tensor) -> Tensor:
        """The first output."""
        return self.outputs([x])[0]

    def outputs(
        self, inputs: list[Tensor], after: Callable[[Any], None] | None = None
    ) -> list[Tensor]:
        """A tensor is dropped after its last reader, as in a module written by hand."""
        values = dict(zip(self.program["inputs"], inputs))
        for index, (step, module) in enumerate(zip(self.program["steps"], self.children())):
            result = module(*[values[name] for name in self._reads[index]])
            for name in self._reads[index]:
                if self._last_reader[name] == index:
                    values.pop(name, None)
            for place, name in enumerate(step["outputs"]):
                values[name] = result[place] if step["op"] == "Split" else result
            if after:
                after(values[step["outputs"][0]])
        return [values[name] for name in self.program["outputs"]]
