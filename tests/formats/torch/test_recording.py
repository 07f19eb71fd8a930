"""A module that is recorded gives the graph of its export. Any other is exported."""

import re
import runpy
import sys
import threading
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import latpred
from benchmarks import torch_networks as networks
from latpred.formats.options import input_options
from latpred.formats.torch.recording import record_module
from latpred.graph.operators import kind_of
from latpred.loading.models import load_model

IMAGE, TOKENS, IDS = (1, 8, 12, 12), (2, 6, 16), (2, 6)
ROOT = Path(__file__).parents[3]


class Calling(nn.Module):
    """Its `forward` is a function of itself and the inputs."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def of(function):
    return Calling(lambda _, *inputs: function(*inputs))


def conv(**more):
    return nn.Conv2d(8, 8, 3, **{"padding": 1} | more)


def chain(*parts):
    return nn.Sequential(*parts)


def by_hand_attention(m, x):
    batch, tokens, width = x.size()
    parts = m.qkv(x).split(16, dim=2)
    q, k, v = (y.view(batch, tokens, 4, width // 4).transpose(1, 2) for y in parts)
    scores = q @ k.transpose(-2, -1) * k.size(-1) ** -0.5
    allowed = torch.ones(tokens, tokens).tril()
    mixed = scores.masked_fill(allowed == 0, float("-inf")).softmax(-1) @ v
    return mixed.transpose(1, 2).contiguous().view(batch, tokens, width)


def shuffled(m, x):
    left, right = x.chunk(2, dim=1)
    y = torch.cat((left, m.conv(right)), 1)
    return y.view(1, 2, 4, 12, 12).transpose(1, 2).contiguous().view(x.size(0), -1, 12, 12)


def padded_text(m, ids, mask):
    x = m.words(ids) + m.words(torch.arange(ids.size(1), device=ids.device))
    return m.layer(x * mask.unsqueeze(-1).float(), src_key_padding_mask=mask == 0)


def shifted(x):
    mask = x.new_zeros(12, 12)
    mask[:4, 2:] = -100
    return torch.roll(x, (-2, 3), (2, 3)) + mask


def encoder_layer(**more):
    return nn.TransformerEncoderLayer(16, 4, 32, batch_first=True, **more)


ACTIVATIONS = (
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Mish, nn.Tanh),
    *(nn.Sigmoid, nn.Hardswish, nn.Hardsigmoid, nn.Hardtanh, lambda: nn.GELU("tanh")),
)
RECORDED = {
    "resnet": (lambda: networks.resnet((8, 16)), (1, 3, 32, 32)),
    "efficientnet": (lambda: networks.mobilenet(True, 1), (1, 3, 32, 32)),
    "vit": (lambda: networks.VisionTransformer(24, 1, 4), (1, 3, 32, 32)),
    "bert": (lambda: networks.text_encoder(16, 1), IDS),
    "activations": (lambda: chain(*(chain(conv(), x()) for x in ACTIVATIONS)), IMAGE),
    "convolutions": (
        lambda: chain(
            *(conv(padding="same", dilation=2), conv(padding_mode="reflect", groups=2)),
            *(nn.ZeroPad2d((0, 1, 0, 1)), conv(padding="valid", stride=(2, 1))),
            *(nn.ConvTranspose2d(8, 8, 3, 2, 1, 1), nn.BatchNorm2d(8), nn.PixelShuffle(2)),
            *(nn.Flatten(2), nn.Conv1d(2, 4, 5), nn.BatchNorm1d(4), nn.MaxPool1d(2)),
        ),
        IMAGE,
    ),
    "pooling and resizing": (
        lambda: chain(
            *(nn.Upsample(scale_factor=2), nn.MaxPool2d(3, 2, ceil_mode=True)),
            *(nn.Upsample((24, 24), mode="bilinear"), nn.AvgPool2d(3, 2, 1)),
            *(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 8, bias=False)),
            *(nn.BatchNorm1d(8), nn.Linear(8, 4), nn.LogSoftmax(1)),
        ),
        IMAGE,
    ),
    "norms": (
        lambda: chain(
            *(conv(), nn.BatchNorm2d(8, affine=False), nn.BatchNorm2d(8), nn.GroupNorm(2, 8)),
            *(nn.InstanceNorm2d(8), nn.LayerNorm(12, elementwise_affine=False), nn.Dropout2d()),
        ),
        IMAGE,
    ),
    "a norm that cannot be folded": (
        lambda: Calling(lambda m, x: m.bn(y := m.conv(x)) + y, conv=conv(), bn=nn.BatchNorm2d(8)),
        IMAGE,
    ),
    "repeated and unused calls": (
        lambda: Calling(lambda m, x: [x.exp(), m.conv(m.conv(x)) * m.conv(x)][1], conv=conv()),
        IMAGE,
    ),
    "shuffle": (lambda: Calling(shuffled, conv=nn.Conv2d(4, 4, 1)), IMAGE),
    "indexing": (
        lambda: of(
            lambda x: (
                torch.stack([x[..., ::2, ::2], x[..., ::2, 1::2]], -1)[0, 1:, None, -1],
                x.permute(0, 2, 3, 1).permute(0, 3, 1, 2).amax(1).squeeze(0).sum(0),
                x.mean((2, 3), keepdim=True).expand_as(x).flatten(0, 2),
            )
        ),
        IMAGE,
    ),
    "arithmetic": (
        lambda: of(
            lambda x: (
                sum([x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6), (1 - x) / 3]),
                ((-x).clamp(min=0) ** 2 * 1.0).float().type_as(x).to(x.device).square().clone(),
                torch.einsum("bid,bjd->bij", x, x.abs().sqrt()).mul_(2).sigmoid_(),
            )
        ),
        TOKENS,
    ),
    "a split by a size": (lambda: of(lambda x: torch.mul(*x.split(x.size(1) // 2, 1))), IMAGE),
    "a split by numbers": (lambda: of(lambda x: x.split([6, 2], 1)), IMAGE),
    "shifted windows": (lambda: of(shifted), IMAGE),
    "attention by hand": (lambda: Calling(by_hand_attention, qkv=nn.Linear(16, 48)), TOKENS),
    "causal attention": (
        lambda: of(lambda x: F.scaled_dot_product_attention(x, x + 1, x, is_causal=True)),
        (1, 2, 6, 8),
    ),
    "attention weights": (
        lambda: Calling(
            lambda m, x: m.attend(x, x, x, attn_mask=torch.ones(2, 2).triu(1).bool()),
            attend=nn.MultiheadAttention(16, 4),
        ),
        TOKENS,
    ),
    "decoder": (
        lambda: Calling(
            lambda m, x, memory: m.layer(x, memory),
            layer=nn.TransformerDecoderLayer(16, 4, 32, norm_first=True),
        ),
        TOKENS,
        TOKENS,
    ),
    "padding mask": (
        lambda: Calling(padded_text, words=nn.Embedding(9, 16), layer=encoder_layer()),
        IDS,
        IDS,
    ),
    "a path for export": (
        lambda: of(lambda x: x.exp() if torch.jit.is_tracing() else x.relu()),
        IMAGE,
    ),
}


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def symbolic(graph, x):
        return graph.op("Add", x, x)


class Scaled(nn.Module):
    def forward(self, x, scale=2.0):
        return x * scale


def forgiving(x):
    try:
        return x.cumsum(1)
    except Exception:
        return x.relu()


EXPORTED = {
    "a branch on data": lambda: of(lambda x: x.relu() if x.sum() > 0 else x.exp()),
    "noise": lambda: of(lambda x: x + torch.randn(12)),
    "its own export": lambda: of(Doubling.apply),
    "a caught error": lambda: of(forgiving),
    "scripted": lambda: torch.jit.script(conv()),
    "a computed kernel": lambda: chain(
        nn.utils.parametrize.register_parametrization(conv(), "weight", nn.Tanh()),
        nn.BatchNorm2d(8),
    ),
    "a repeated call in place": lambda: of(lambda x: x.exp().relu_() + x.exp()),
    "a default that becomes an input": Scaled,
    "a split by sizes": lambda: of(lambda x: x.split([x.size(1) - 2, 2], 1)),
    "its input as its output": nn.Identity,
}


def shapes_of(*shapes):
    return {f"x{index}": shape for index, shape in enumerate(shapes)}


def options_of(*shapes):
    return replace(input_options(shapes_of(*shapes), None), needs_weights=False)


def ops_of(module):
    return {layer.op for layer in load_model(module, options_of(IMAGE)).graph.layers}


def layers_of(graph):
    return Counter(
        (
            kind_of(layer),
            tuple((x.shape, x.dtype) for x in (*layer.activations, *layer.outputs)),
            tuple(x.shape for x in layer.weights if x.dtype == "float32" and x.elements > 1),
        )
        for layer in graph.layers
    )


@pytest.mark.parametrize("name", RECORDED)
def test_a_recording_has_the_layers_and_the_latency_of_the_export(name):
    build, *shapes = RECORDED[name]
    module, options = build(), options_of(*shapes)
    recorded = record_module(module, options)
    exported = load_model(module, replace(options, needs_weights=True))
    assert recorded is not None
    own, wanted = layers_of(recorded), layers_of(exported.graph)
    assert (own - wanted, wanted - own) == (Counter(), Counter())
    for device in ("amd-epyc", "pixel4"):
        predictions = latpred.predict_many([recorded, exported.original], device)
        assert float(predictions[0]) == pytest.approx(float(predictions[1]), rel=1e-4)


@pytest.mark.parametrize("name", EXPORTED)
def test_what_might_differ_is_exported(name):
    assert load_model(EXPORTED[name](), options_of(IMAGE)).original is not None


def test_a_module_that_refuses_its_defaults_in_order_is_left_to_the_exporter():
    class Switched(nn.Module):
        def forward(self, x, *, doubles=False):
            return x.relu()

    assert record_module(Switched(), options_of(IMAGE)) is None


def test_a_prediction_exports_nothing_and_names_the_modules(monkeypatch):
    module, shapes = networks.resnet((8, 16)), shapes_of((1, 3, 32, 32))
    names = [x.name for x in load_model(module, input_options(shapes, None)).graph.layers]
    monkeypatch.delattr(torch.onnx, "export")
    (many,) = latpred.predict_many([module], "amd-epyc", shapes=shapes)
    assert float(many) == float(latpred.predict(module, "amd-epyc", shapes=shapes))
    assert {"0.0", "3.1.shortcut.0", "7"} <= {kernel.module for kernel in many.kernels}
    assert [x.name for x in record_module(module, options_of(*shapes.values())).layers] == names


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.norm.running_mean.add_(1),
        lambda m: m.norm.running_mean[:2].data.fill_(1),
        lambda m: m.norm.running_var.to("cpu").__setitem__(0, 5),
        lambda m: torch.add(m.norm.weight, 1, out=m.norm.running_mean),
        lambda m: F.hardtanh(m.norm.weight, 2, 3, inplace=True),
        lambda m: m.norm.train()(torch.ones(IMAGE)),
        lambda m: setattr(m.norm.weight, "data", torch.zeros(8)),
        lambda m: m.seen.append(1),
    ],
)
def test_recording_leaves_the_module_as_it_was(change):
    module = Calling(lambda m, x: [change(m), m.norm(x)][1], norm=nn.BatchNorm2d(8), seen=[])
    before = deepcopy(module.state_dict())
    record_module(module, options_of(IMAGE))
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module.training and module.norm.training and not module.seen


def test_other_threads_are_not_told_that_they_trace():
    answers = []

    def ask_elsewhere(x):
        thread = threading.Thread(target=lambda: answers.append(torch.jit.is_tracing()))
        thread.start()
        thread.join()
        return x.relu()

    assert record_module(of(ask_elsewhere), options_of(IMAGE)) and answers == [False]


@pytest.mark.parametrize("last", [nn.ReLU, nn.CELU])  # the second is exported
def test_a_module_on_the_meta_device_is_predicted_but_not_measured(last):
    def build():
        return chain(conv(), nn.BatchNorm2d(8), last())

    with torch.device("meta"):
        module = build()
    ours, real = latpred.predict_many([module, build()], "amd-epyc", shapes=shapes_of(IMAGE))
    assert float(ours) == float(real) and module[0].weight.is_meta
    with pytest.raises(latpred.ModelError, match="meta device"):
        latpred.measure(module, "local", shapes=shapes_of(IMAGE))


ALIASES = {
    "slice": lambda y: y[:, :4],
    "cast": lambda y: y.float(),
    "chunk": lambda y: y.chunk(2, 1)[0],
    "split": lambda y: y.split(4, 1)[1],
    "unbind": lambda y: y.unbind(1)[0],
    "view": lambda y: y.view(8, -1),
    "transpose": lambda y: y.transpose(1, 2),
    "detach": lambda y: y.detach(),
    "view of a slice": lambda y: y[0].flatten(1),
}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_a_write_through_an_alias_is_counted(alias):
    module = of(lambda x: [alias(y := x.exp()).sigmoid_(), y.tanh()][1])
    assert {"Exp", "Sigmoid", "Tanh"} <= ops_of(module)


def test_a_write_to_a_tensor_is_seen_through_its_earlier_view():
    module = of(lambda x: [view := (y := x.exp()).flatten(2), y.sigmoid_(), view][2])
    assert {"Exp", "Sigmoid"} <= ops_of(module)


def test_a_write_to_a_constant_is_seen_through_its_earlier_view():
    def add_to_zeros(x):
        rows = (zeros := torch.zeros(IMAGE)).flatten(2)
        zeros.add_(x.exp())
        return x.flatten(2) * rows

    assert "Exp" in ops_of(of(add_to_zeros))


def test_assignments_to_a_part_are_still_traced(monkeypatch):
    def assign(x):
        y = x.exp()
        y[:, :4] += x[:, 4:].tanh()
        y[0][1] = x[0, 0].sin()
        y[:, 5].copy_(x[:, 0].cos())
        return y

    monkeypatch.delattr(torch.export, "export")
    assert {"Tanh", "Sin", "Cos", "ScatterND"} <= ops_of(of(assign))


def test_a_write_to_a_view_whose_source_is_done_with_is_recorded():
    graph = record_module(of(lambda x: x.exp().flatten(2).sigmoid_()), options_of(IMAGE))
    assert [layer.op for layer in graph.layers] == ["Exp", "Reshape", "Sigmoid"]


def test_an_input_with_a_given_value_is_left_to_the_exporter():
    module, options = of(lambda x: x.relu()), options_of((1,))
    assert record_module(module, options)
    assert record_module(module, replace(options, values={"x0": 2})) is None


def test_modules_on_the_meta_device_are_compared():
    with torch.device("meta"):
        old, new = chain(conv()), chain(conv(), conv())
    result = latpred.compare(old, new, "amd-epyc", shapes=shapes_of(IMAGE))
    assert result.changes[0].kind == "added"


def test_denormal_weights_are_still_noticed():
    nn.init.constant_((module := conv()).weight, 1e-40)
    assert "denormal" in latpred.predict(module, "amd-epyc", shapes=shapes_of(IMAGE)).warnings[0]


def test_the_optuna_example_keeps_to_its_limit(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--trials", "5", "--epochs", "1", "--limit-ms", "0.5"])
    runpy.run_path(str(ROOT / "examples" / "optuna_search.py"), run_name="__main__")
    output = capsys.readouterr().out
    assert 0 < int(re.search(r"Trained (\d+) of 5", output)[1]) < 5
    assert float(re.search(r"to ([\d.]+)\), an estimate", output)[1]) <= 0.5
