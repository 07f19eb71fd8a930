"""What a client and the server each hold of the model, and how a part learns."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from latpred.errors import TrainingError, UsageError
from latpred.training.running.cutting import TorchTensorSpec, Traced
from latpred.training.schemes import Recipe, Scheme, head_kernel_size


@dataclass(frozen=True)
class Parts:
    client: nn.ModuleDict  # its `front`, and perhaps a `back` or a `head`
    server: nn.Module = nn.Identity()  # noqa: RUF009  (it has no state)
    up: Sequence[TorchTensorSpec] = ()  # what crosses the cut
    down: Sequence[TorchTensorSpec] = ()  # and the second one, of the U-shaped scheme


def parts_of(
    module: nn.Module, traced: Traced | None, scheme: Scheme, cut: str | None, classes: int
) -> Parts:
    """The client's and the server's parts, which share their weights with the whole."""
    if traced is None or cut is None:
        return Parts(nn.ModuleDict({"front": module}))
    position = traced.position_of(cut)
    client, up = nn.ModuleDict({"front": traced.part(0, position)}), traced.crossing(position)
    if scheme.has_local_loss:
        kernel_size = head_kernel_size(up[-1].shape)
        head = nn.Sequential(*[nn.AvgPool2d(kernel_size)] * (kernel_size > 1), nn.Flatten())
        features = head(torch.zeros(up[-1].at(1).shape, dtype=torch.float32)).shape[1]
        client["head"] = head.append(nn.Linear(features, classes))
    if not scheme.keeps_labels:
        return Parts(client, traced.part(position), up)
    tail = max(traced.cuts)
    if traced.depths[position] >= traced.depths[tail]:
        raise UsageError(
            f"The U-shaped scheme leaves the server no weights after '{cut}'. Cut earlier."
        )
    client["back"] = traced.part(tail)
    return Parts(client, traced.part(position, tail), up, traced.crossing(tail))


def state_of(part: nn.Module) -> list[Tensor]:
    """A part's weights and statistics themselves, each once."""
    own = part.state_dict(keep_vars=True).values()
    return [tensor.detach() for tensor in dict.fromkeys(own)]


def specs_of(tensors: Sequence[Tensor]) -> list[TorchTensorSpec]:
    """The shape and type of each tensor."""
    return [TorchTensorSpec(tuple(tensor.shape), tensor.dtype) for tensor in tensors]


def set_state(part: nn.Module, state: Sequence[Tensor]) -> None:
    """Overwrite a part's weights and statistics."""
    for own, new in zip(state_of(part), state, strict=True):
        own.copy_(new)


def averaged(states: Sequence[Sequence[Tensor]], samples: Sequence[int]) -> list[Tensor]:
    """The weighted mean of several states. Integers come from the first."""
    shares = [count / sum(samples) for count in samples]
    return [
        sum((x * share for x, share in zip(own[1:], shares[1:], strict=True)), own[0] * shares[0])
        if own[0].is_floating_point()
        else own[0]
        for own in zip(*states, strict=True)
    ]


def new_optimiser(part: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    """An optimiser. Every round starts with a new one, so a checkpoint needs only weights."""
    kind = torch.optim.Adam if recipe.optimiser == "adam" else torch.optim.SGD
    return kind(part.parameters(), lr=recipe.learning_rate)


def learn_from(scores: Tensor, labels: Tensor) -> float:
    """Back-propagates the loss, and gives its sum over the batch."""
    loss = nn.functional.cross_entropy(scores, labels)
    if not loss.isfinite():
        raise TrainingError(
            f"The loss became {loss.item()}. Lower --learning-rate, and check the data for NaN."
        )
    torch.autograd.backward(loss)
    return loss.item() * len(labels)


class Boundary:
    """Tensors from the other side of a cut, whose gradients go back there."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        """Make received tensors collect gradients."""
        self._leaves = [x.requires_grad_(x.is_floating_point()) for x in tensors]
        self.values = [leaf.clone() for leaf in self._leaves]  # a layer may work in place

    def gradients(self) -> list[Tensor]:
        return [torch.zeros_like(x) if x.grad is None else x.grad for x in self._leaves]


def continue_backward(outputs: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    """Back-propagate from a cut."""
    pairs = [pair for pair in zip(outputs, gradients, strict=True) if pair[0].requires_grad]
    torch.autograd.backward([output for output, _ in pairs], [gradient for _, gradient in pairs])
