"""Modules as users write them."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = (nn.Conv2d(4, 4, 3, padding=1, bias=False) for _ in range(2))
        self.norm, self.relu = nn.BatchNorm2d(4), nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(self.conv2(self.relu(self.norm(self.conv1(x)))) + x)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.blocks = nn.Conv2d(1, 4, 3), nn.Sequential(Block(), Block())
        self.scale, self.scores = nn.Parameter(torch.ones(4, 1, 1)), nn.Linear(4 * 36, 3)

    def forward(self, x):
        batch = x.size(0)
        return self.scores((self.blocks(self.stem(x)) * self.scale).view(batch, -1))


def perceptron():
    layers = nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 3)
    return nn.Sequential(nn.Flatten(), *layers)


class Untraceable(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = perceptron()

    def forward(self, x):
        return self.inner(x if x.sum() > 0 else -x)


def labelled(count, seed=0):
    """The class is the brightest of three rows."""
    x = torch.rand(count, 1, 8, 8, generator=torch.Generator().manual_seed(seed))
    labels = torch.arange(count) % 3
    x[torch.arange(count), 0, 2 * labels] += 1
    return torch.utils.data.TensorDataset(x, labels)
