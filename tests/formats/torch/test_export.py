import runpy

import pytest
import torch
from torch import nn

import latpred
from latpred.formats.options import InputOptions, input_options
from latpred.loading.models import load_model

SHAPES = {"image": (1, 3, 16, 16)}


def small_cnn():
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout())


def test_a_module_is_predicted_like_the_same_built_graph_and_left_as_it_was(frozen_profile):
    module, b = small_cnn(), latpred.GraphBuilder()
    module[3].eval()
    built = b.build(b.conv(b.input(SHAPES["image"]), 8, 3, padding=0, activation="relu"))
    assert float(latpred.predict(module, "local", shapes=SHAPES)) == float(
        latpred.predict(built, "local")
    )
    assert [part.training for part in module] == [True, True, True, False]
    assert module[1].num_batches_tracked == 0
    assert latpred.measure(module, "local", shapes=SHAPES, duration=0.1).latency_ms > 0


def test_a_module_that_takes_indices_gets_them():
    module = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 2))
    graph = load_model(module, InputOptions({"ids": (1, 5)})).graph
    assert (graph.inputs[0].dtype, graph.outputs[0].shape) == ("int64", (1, 5, 2))


def test_a_missing_or_wrong_shape_says_what_to_do(frozen_profile):
    with pytest.raises(latpred.ModelError, match="shapes="):
        latpred.predict(small_cnn(), "local")
    with pytest.raises(latpred.ModelError, match=r"Check the shapes.*\n.*3 channels"):
        latpred.predict(small_cnn(), "local", shapes={"image": (1, 5, 16, 16)})
    with pytest.raises(latpred.UsageError, match="in a list"):
        latpred.predict_many(small_cnn(), "local", shapes=SHAPES)


class Calling(nn.Module):
    """Its `forward` is a function of the layers below and of the inputs."""

    def __init__(self):
        super().__init__()
        self.conv, self.words = nn.Conv2d(3, 4, 3), nn.Embedding(9, 4)


class Masked(Calling):
    def forward(self, image, tokens, mask):
        return self.conv(image).mean((2, 3)) + self.words(tokens).masked_fill(mask, 0).mean(1)


class Keyed(Calling):
    def forward(self, batch):
        return {"sum": self.conv(batch["image"]).mean((2, 3)) + self.words(batch["ids"]).sum(1)}


class Nested(Calling):
    def forward(self, pair, unused=None, *, extra, doubles=False):
        joined = self.conv(pair[0]) - self.conv(pair[1].float()) + self.words(extra["ids"]).sum()
        return torch.cat([joined, joined]) if doubles else joined


class Branching(Calling):
    """Only tracing follows a branch on data. It changes its own state, too."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.seen, self.last = [], None

    def forward(self, x):
        self.calls += 1
        self.seen.append(x)
        self.last = x
        return self.conv(x) if x.sum() > 0 else x


IMAGE = 1, 3, 8, 8


def inputs_of(module, shapes):
    graph = load_model(module, input_options(shapes, None)).graph
    return {x.name: x.dtype for x in graph.inputs}


def test_the_shared_modules_are_predicted_in_silence(shared, capfd):
    cases = runpy.run_path(str(shared / "cases" / "torch_cases.py"))
    printed, errors = capfd.readouterr()
    assert len(printed.splitlines()) == 5 and "REFUSED" not in printed and not errors
    # The first is recorded, and the others are exported.
    shapes = input_options({"image": cases["image"], "tokens": (1, 16)}, None)
    exported = latpred.predict(load_model(cases["Captioner"](), shapes).original, "amd-epyc")
    assert float(printed.split()[2]) == pytest.approx(float(exported), rel=1e-4)


@pytest.mark.parametrize(
    ("module", "shapes", "dtypes"),
    [
        (Masked, {"mask": (1, 5, 1), "image": IMAGE, "tokens": (1, 5)}, "bool float32 int64"),
        (Keyed, {"ids": (1, 5), "image": IMAGE}, "int64 float32"),
        (lambda: nn.Linear(4, 2).double(), {"x": (1, 4)}, "float64"),
        (lambda: torch.jit.script(nn.Linear(4, 2)), {"x": (1, 4)}, "float32"),
        (lambda: nn.LSTM(4, 2), {"x": (3, 4), "h": (1, 2), "c": (1, 2)}, "float32 " * 3),
    ],
)
def test_types_and_nesting_are_worked_out_from_shapes(module, shapes, dtypes):
    assert inputs_of(module(), shapes) == dict(zip(shapes, dtypes.split(), strict=True))


def test_example_inputs_may_be_of_any_type_and_nesting(frozen_profile):
    examples = {
        "pair": (torch.ones(IMAGE), torch.ones(IMAGE, dtype=torch.uint8)),
        "extra": {"ids": torch.ones(5, dtype=torch.int32)},
        "doubles": True,
    }
    graph = load_model(Nested(), input_options(examples, None)).graph
    found = {x.name: x.dtype for x in graph.inputs}
    assert found == {"pair.0": "float32", "pair.1": "uint8", "extra.ids": "int32"}
    assert graph.outputs[0].shape == (2, 4, 6, 6)
    assert latpred.measure(Nested(), "local", shapes=examples, duration=0.1).latency_ms > 0


def test_an_argument_may_be_keyword_only():
    class Scaled(nn.Module):
        def forward(self, x, *, scale):
            return x * scale

    assert list(inputs_of(Scaled(), {"scale": (1,), "x": (1, 4)})) == ["x", "scale"]


def test_a_tensor_without_a_name_is_refused_with_the_form_to_use():
    with pytest.raises(latpred.UsageError, match="by input name"):
        input_options(torch.ones(2, 4), None)


def test_an_exported_program_is_a_model():
    free = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(nn.Linear(4, 2), (torch.ones(2, 4),), dynamic_shapes=free)
    assert load_model(program, InputOptions({"input": (7, 4)})).graph.outputs[0].shape == (7, 2)


def test_a_module_with_a_branch_and_a_state_is_read_and_left_as_it_was():
    module = Branching()
    assert inputs_of(module, {"x": IMAGE}) == {"x": "float32"}
    assert (module.calls, module.seen, module.last, module.training) == (0, [], None, True)


def test_a_lazy_module_stays_lazy():
    module = nn.LazyLinear(2)
    assert inputs_of(module, {"x": (1, 4)}) and module.has_uninitialized_params()


def test_a_module_that_neither_exporter_takes_is_refused_briefly(capfd):
    class Refused(nn.Module):
        def forward(self, x):
            return torch.fft.rfft(x).real if x.sum() > 0 else x

    with pytest.raises(latpred.ModelError, match=r"export the Refused.*\n.{,200}$"):
        inputs_of(Refused(), {"x": (4,)})
    assert capfd.readouterr() == ("", "")
