"""Ordinary PyTorch networks, written as their authors' own code usually is."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv_norm(old: int, new: int, kernel: int = 1, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(old, new, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(new))


class Residual(nn.Module):
    def __init__(self, old: int, new: int, stride: int) -> None:
        super().__init__()
        self.first, self.second = conv_norm(old, new, 3, stride), conv_norm(new, new, 3)
        self.shortcut = conv_norm(old, new, 1, stride) if stride > 1 else nn.Identity()
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Any:
        y = self.second(self.relu(self.first(x)))
        y += self.shortcut(x)
        return self.relu(y)


class Inverted(nn.Module):
    """EfficientNet's block, or without its gate MobileNetV2's."""

    def __init__(self, old: int, new: int, stride: int, gated: bool) -> None:
        super().__init__()
        wide, activation = 6 * old, nn.SiLU if gated else nn.ReLU6
        depthwise = conv_norm(wide, wide, 3, stride, wide)
        self.expand = nn.Sequential(conv_norm(old, wide), activation(), depthwise, activation())
        gate = nn.Conv2d(wide, old // 4, 1), nn.SiLU(), nn.Conv2d(old // 4, wide, 1), nn.Sigmoid()
        self.gate = nn.Sequential(*gate) if gated else None
        self.project = conv_norm(wide, new)

    def forward(self, x: Tensor) -> Any:
        y = self.expand(x)
        if self.gate is not None:
            y = y * self.gate(y.mean((2, 3), keepdim=True))
        y = self.project(y)
        return x + y if x.shape == y.shape else y


class Block(nn.Module):
    """A transformer's, with a fused projection."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        wide = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), *wide)

    def forward(self, x: Tensor) -> Any:
        batch, tokens, width = x.shape
        qkv = self.qkv(self.norm(x)).reshape(batch, tokens, 3, self.heads, -1)
        mixed = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4).unbind(0))
        x = x + self.project(mixed.transpose(1, 2).reshape(batch, tokens, width))
        return x + self.mlp(x)


class VisionTransformer(nn.Module):
    def __init__(self, width: int = 192, depth: int = 12, patches: int = 196) -> None:
        super().__init__()
        self.embed, self.head = nn.Conv2d(3, width, 16, 16), nn.Linear(width, 1000)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.position = nn.Parameter(torch.randn(1, patches + 1, width))
        self.blocks = nn.ModuleList(Block(width, 3) for _ in range(depth))

    def forward(self, x: Tensor) -> Any:
        x = self.embed(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.position
        for block in self.blocks:
            x = block(x)
        return self.head(x[:, 0])


def _classifier(channels: int) -> tuple[nn.Module, ...]:
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(channels, 1000)


def resnet(widths: tuple[int, ...] = (64, 64, 128, 128, 256, 256, 512, 512)) -> nn.Module:
    pairs = zip((widths[0], *widths), widths, strict=False)
    blocks = nn.Sequential(*(Residual(old, new, new // old) for old, new in pairs))
    stem = conv_norm(3, widths[0], 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, blocks, *_classifier(widths[-1]))


def mobilenet(gated: bool, stages: int = 6) -> nn.Module:
    layers, old = [conv_norm(3, 16, 3, 2), nn.ReLU6()], 16
    plan = (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    for new, count, stride in plan[:stages]:
        for index in range(count):
            layers.append(Inverted(old, new, 1 if index else stride, gated))
            old = new
    return nn.Sequential(*layers, conv_norm(old, 1280), nn.ReLU6(), *_classifier(1280))


def text_encoder(width: int = 256, depth: int = 4) -> nn.Module:
    layer = nn.TransformerEncoderLayer(width, 4, 4 * width, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(30_000, width), nn.TransformerEncoder(layer, depth))


_IMAGE = 1, 3, 224, 224
NETWORKS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "resnet18": (resnet, _IMAGE),
    "mobilenet_v2": (lambda: mobilenet(gated=False), _IMAGE),
    "efficientnet": (lambda: mobilenet(gated=True), _IMAGE),
    "vit_tiny": (VisionTransformer, _IMAGE),
    "bert_mini": (text_encoder, (1, 128)),
}
