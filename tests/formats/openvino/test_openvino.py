import re
import subprocess
import sys
from contextlib import closing
from random import Random

import numpy as np
import onnx
import pytest

import latpred
from latpred.agent.runtimes.openvino import ov
from latpred.device.agent_runner import AgentRunner
from latpred.device.transports.local import LocalTransport
from latpred.errors import LatpredError, ModelError
from latpred.formats.openvino.operators import TRANSLATIONS
from latpred.formats.openvino.xml import operations_of, parse_ir
from latpred.formats.options import InputOptions
from latpred.loading.models import load_model
from latpred.profiles.target import Target
from tests.formats.onnx.test_control_flow import BRANCH, SCAN, loop
from tests.onnx_models import parsed, standalone

ops = ov.opset13


def floats(*shape):
    return np.random.default_rng(1).uniform(0.5, 3, shape).astype(np.float32)


def zeros(*shape, dtype=np.int64):
    return np.zeros(shape, dtype)


def saved(path, make, shape=(1, 4, 6, 8)):
    """The IR of one function of the input `x`."""
    x = ops.parameter(ov.PartialShape(list(shape)), np.float32, name="x")
    x.output(0).set_names({"x"})
    last = make(x)
    outputs = last.outputs()[: 1 if "MaxPool" in last.get_type_name() else None]  # not the indices
    ov.save_model(ov.Model(outputs, [x]), path, compress_to_fp16=False)
    return path


def converted(source, path, compress=False):
    from openvino._offline_transformations import apply_moc_transformations

    model = ov.Core().read_model(source)
    apply_moc_transformations(model, False)  # as `ovc` does
    ov.save_model(model, path, compress_to_fp16=compress)
    return path


def listed(prediction):
    return [*prediction.eliminated, *(x for kernel in prediction.kernels for x in kernel.layers)]


def rows(x):
    return ops.reshape(x, [2, 12, 8], False)


def recurrent(make, gates, states):
    weights = floats(1, gates * 5, 8), floats(1, gates * 5, 5), floats(1, gates * 5)
    starts = [floats(2, 1, 5)] * states
    return lambda x: make(rows(x), *starts, np.int32([12, 12]), *weights, 5, "forward")


def calling(name, *arguments):
    return lambda x: getattr(ops, name)(x, *arguments)


def flags(x):
    return ops.convert(x, "boolean")


WINDOW = [2, 1], [1, 0], [1, 2], [1, 2]  # strides, pads before and after, dilations
BIAS, ONE = floats(1, 4, 1, 1), np.ones(1, np.float32)
UNARY = (
    "abs:Abs cos:Cos erf:Erf exp:Exp floor:Floor log:Log mish:Mish sigmoid:Sigmoid sign:Sign "
    "sin:Sin sqrt:Sqrt tan:Tan tanh:Tanh relu:Relu hswish:HardSwish hsigmoid:HardSigmoid "
    "softplus:Softplus softsign:Softsign negative:Neg ceiling:Ceil round:Round is_nan:IsNaN "
    "is_inf:IsInf"
)
BINARY = (
    "add:Add subtract:Sub multiply:Mul divide:Div power:Pow maximum:Max minimum:Min mod:Mod "
    "floor_mod:Mod equal:Equal less:Less less_equal:LessOrEqual greater:Greater "
    "greater_equal:GreaterOrEqual"
)
# The ONNX layers that each function must come to.
CASES = [
    ("TopK", calling("topk", 3, -1, "max", "value")),
    *((op, calling(name)) for name, op in (pair.split(":") for pair in UNARY.split())),
    *((op, calling(name, BIAS)) for name, op in (pair.split(":") for pair in BINARY.split())),
    *(
        (f"Reduce{op}", calling(f"reduce_{op.lower()}", [1, -1], op > "N"))
        for op in ("Mean", "Sum", "Prod", "Max", "Min", "L2")
    ),
    ("GlobalAveragePool", calling("reduce_mean", [2, 3], True)),
    ("Conv", lambda x: ops.convolution(x, floats(4, 4, 3, 3), *WINDOW) + BIAS),
    ("Conv Add", lambda x: ops.convolution(x, floats(4, 4, 1, 1), *WINDOW) + floats(10)),
    ("Conv", calling("group_convolution", floats(2, 3, 2, 3, 3), *WINDOW, "same_lower")),
    ("ConvTranspose", calling("convolution_backprop_data", floats(4, 3, 2, 2), [2, 2])),
    ("ConvTranspose", calling("group_convolution_backprop_data", floats(2, 2, 3, 3, 3), [1, 2])),
    ("MatMul", calling("matmul", floats(5, 8), False, True)),
    ("Transpose MatMul", lambda x: ops.matmul(x, x, True, False)),
    (
        "Reshape Gemm",
        lambda x: ops.matmul(ops.reshape(x, [2, -1], True), floats(4, 96), False, True) + floats(4),
    ),
    ("Einsum", lambda x: ops.einsum([x, x], "abij,abkj->abik")),
    ("Mul Transpose MatMul Softmax MatMul", lambda x: ops.scaled_dot_product_attention(x, x, x)),
    ("Reshape Transpose LSTM Transpose Reshape Reshape", recurrent(ops.lstm_sequence, 4, 2)),
    ("Reshape Transpose GRU Transpose Reshape", recurrent(ops.gru_sequence, 3, 1)),
    ("Reshape Transpose RNN Transpose Reshape", recurrent(ops.rnn_sequence, 1, 1)),
    ("MaxPool", calling("max_pool", [2, 2], [1, 1], [0, 0], [0, 0], [3, 3], "ceil")),
    ("AveragePool", calling("avg_pool", [2, 2], [1, 1], [1, 1], [3, 3], True)),
    ("AveragePool", calling("adaptive_avg_pool", [3, 3])),
    ("GlobalMaxPool", calling("adaptive_max_pool", [1, 1])),
    ("BatchNormalization", calling("batch_norm_inference", *[floats(4)] * 4, 1e-5)),
    ("BatchNormalization", lambda x: x * BIAS + BIAS),
    (
        "LayerNormalization",
        lambda x: ops.mvn(x, [-1], True, 1e-5, "inside_sqrt") * floats(8) + floats(8),
    ),
    ("InstanceNormalization", calling("mvn", [2, 3], True, 1e-5, "inside_sqrt")),
    ("Transpose LayerNormalization Transpose", calling("mvn", [1], True, 1e-5, "inside_sqrt")),
    ("GroupNormalization", calling("group_normalization", floats(4), floats(4), 2, 1e-5)),
    ("LRN", calling("lrn", np.int64([1]))),
    ("QuantizeLinear DequantizeLinear", calling("fake_quantize", -ONE, ONE, -ONE, ONE, 256)),
    ("LeakyRelu", calling("prelu", ONE)),
    ("PRelu", calling("prelu", floats(4))),
    ("Clip", calling("clamp", 0, 6)),
    ("Elu", calling("elu", 1.0)),
    ("Selu", calling("selu", floats(1), floats(1))),
    ("HardSigmoid", calling("hard_sigmoid", ONE.reshape(()), ONE.reshape(()))),
    ("Sigmoid Mul", calling("swish")),
    ("Div Erf Add Mul Mul", calling("gelu", "erf")),
    ("Softmax", calling("softmax", 1)),
    ("LogSoftmax", calling("log_softmax", 1)),
    ("Sub Mul", calling("squared_difference", BIAS)),
    ("Equal Not", calling("not_equal", BIAS)),
    ("Cast Not Where", lambda x: ops.select(ops.logical_not(flags(x)), x, ONE)),
    ("Cast And Or", lambda x: ops.logical_or(ops.logical_and(y := flags(x), y), y)),
    ("Identity", lambda x: ov.opset16.identity(x)),
    ("Cast", calling("convert_like", zeros(1))),
    ("CumSum", calling("cum_sum", 1)),
    ("Reshape Reshape", lambda x: ops.unsqueeze(ops.squeeze(x, [0]), [2])),
    ("Add", lambda x: x + ops.range(0, ops.gather(ops.shape_of(x), 3, 0), 1, "f32")),
    ("Transpose", calling("transpose", [0, 3, 1, 2])),
    ("Reshape Transpose Reshape", calling("shuffle_channels", 1, 2)),
    ("DepthToSpace", calling("depth_to_space", "blocks_first", 2)),
    ("SpaceToDepth", calling("space_to_depth", "blocks_first", 2)),
    ("Concat", lambda x: ops.concat([x, x, x], -1)),
    ("Split", calling("split", 2, 3)),
    ("Split", calling("variadic_split", -1, [1, -1])),
    ("Slice", calling("slice", [1, -1], [99, -99], [2, -1], [1, 3])),
    ("Slice", calling("strided_slice", [0, 1], [0, 3], [1, 1], [1, 0], [1, 0])),
    (
        "Slice Reshape",
        calling(
            "strided_slice",
            [0, 0, -1],
            [0] * 3,
            [1] * 3,
            [0] * 3,
            [0] * 3,
            *np.eye(3, dtype=int)[[0, 2, 1]].tolist(),
        ),
    ),
    ("Gather", calling("gather", zeros(3, 2), 2)),
    ("GatherElements", calling("gather_elements", zeros(1, 4, 6, 2), 3)),
    ("GatherND", calling("gather_nd", zeros(5, 2))),
    ("ScatterND", calling("scatter_nd_update", zeros(1, 2), floats(1, 6, 8))),
    ("Pad", calling("pad", [0, 0, 1, 2], [0, 0, 0, 1], "reflect")),
    ("Resize", calling("interpolate", [1, 4, 12, 9], "linear_onnx", "sizes")),
    ("Expand", calling("broadcast", [3, 4, 6, 8])),
    ("Reshape Tile", calling("tile", [2, 1, 1, 2, 1])),
]


@pytest.fixture(scope="module")
def openvino():
    with closing(AgentRunner(Target("local", "openvino"), LocalTransport())) as started:
        yield started


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    graph = load_model("zoo:shufflenet_v2,width=0.1,resolution=32").graph
    onnx.save(standalone(graph, folder), folder / "m.onnx")
    return converted(folder / "m.onnx", folder / "m.xml")


def block(x):
    y = ops.convolution(x, floats(4, 4, 3, 3), *WINDOW, "same_upper") + BIAS
    y = ops.transpose(ops.swish(y), [0, 2, 3, 1])
    return ops.reduce_mean(ops.reshape(ops.slice(y, [1], [3], [1], [3]), [0, -1, 2], True), [1])


@pytest.fixture
def path(tmp_path):
    return saved(tmp_path / "m.xml", block)


def test_each_row_of_the_table_gives_onnx_layers_with_openvinos_shapes(tmp_path):
    covered = set()
    for expected, make in CASES:
        operations = operations_of(parse_ir(saved(tmp_path / "m.xml", make)))
        covered |= {operation.type for operation in operations}
        stated = {x.name: x.outputs for x in operations}
        results = [x.sources[0] for x in operations if x.type == "Result"]
        for _ in ("with its weights", "without"):
            graph = load_model(tmp_path / "m.xml").graph
            assert [t.shape for t in graph.outputs] == [stated[x][i].shape for x, i in results]
            if (tmp_path / "m.bin").exists():
                assert " ".join(layer.op for layer in graph.layers) == expected
                (tmp_path / "m.bin").unlink()
    assert covered >= TRANSLATIONS.keys() - {"NonMaxSuppression"}  # whose shape is not stated


@pytest.mark.parametrize("name", ["mobilenet_v3_small,resolution=64", "vit,layers=1,resolution=64"])
def test_an_ir_is_predicted_as_the_onnx_file_that_it_came_from(name, tmp_path):
    onnx.save(standalone(load_model(f"zoo:{name}").graph, tmp_path), source := tmp_path / "m.onnx")
    for compress in (False, True):
        path = converted(source, tmp_path / "m.xml", compress)
        names = {layer.get("name") for layer in parse_ir(path).iterfind("layers/layer")}
        for runtime in ("onnxruntime", "openvino"):
            ours, theirs = (latpred.predict(x, "amd-epyc", runtime=runtime) for x in (path, source))
            assert ours.latency_ms == pytest.approx(theirs.latency_ms, rel=0.05)
            assert sorted(x for x in listed(ours) if "~" not in x) == sorted(names)


def test_a_folders_ir_prefers_the_openvino_profile_and_other_xml_is_skipped(path):
    path.with_name("labels.xml").write_text("<annotation/>")
    (prediction,) = latpred.predict_many(path.parent, "amd-epyc")
    assert "openvino" in prediction.profile


def test_it_can_be_partitioned(path):
    plan = latpred.partition(path, device="pi4", server="amd-epyc", link="wifi")
    names = {layer.get("name") for layer in parse_ir(path).iterfind("layers/layer")}
    assert names <= {name for layers in plan.units.values() for name in layers}
    assert "Only ONNX and TFLite files can be cut, not OpenVINO" in plan.warnings[0]


def test_an_unknown_operation_has_openvinos_shapes_or_a_stated_guess(path):
    rolled = load_model(saved(path, calling("roll", 3, -1))).graph
    assert [(x.op, x.output.shape) for x in rolled.layers] == [("openvino:Roll", (1, 4, 6, 8))]
    assert not rolled.warnings
    assert "depends on the data" in load_model(saved(path, ops.non_zero)).graph.warnings[0]


def ir_of(text, folder):
    onnx.save(parsed(text, w=(4, 4)), folder / "m.onnx")
    return converted(folder / "m.onnx", folder / "m.xml")


def test_a_value_chooses_the_branch_and_otherwise_the_costlier_counts(tmp_path):
    path = ir_of(BRANCH, tmp_path)
    chosen, unknown = (load_model(path, InputOptions(values=x)).graph for x in ({"c": 1}, {}))
    assert [x.op for x in chosen.layers] == ["Relu"] and not chosen.warnings
    assert [x.op for x in unknown.layers] == ["Gemm"] and "costlier" in unknown.warnings[0]


@pytest.mark.parametrize(
    ("text", "products"),
    [(SCAN, 5), (loop(), 5), (loop(str(2**63 - 1), "Less(i, two)"), 3)],
    ids=["scan", "for", "while"],
)
def test_a_loop_is_unrolled_with_shared_weights(text, products, tmp_path, openvino):
    model = load_model(ir_of(text, tmp_path))
    graph = model.graph
    assert [t.shape for t in graph.outputs] == [x.shape for x in openvino.compute(model, 60)]
    weights = [layer.input(1) for layer in graph.layers if layer.op == "Gemm"]
    assert len(weights) == products and len(set(weights)) == 1 and not graph.warnings


def test_a_loop_that_only_the_data_ends_is_said_not_to_be_counted(tmp_path):
    path = ir_of(loop(str(2**63 - 1), "Cast<to = 9>(top)"), tmp_path)
    assert "is not counted" in load_model(path).graph.warnings[0]


def test_free_dimensions_are_asked_for_and_need_the_weights(path, openvino):
    saved(path, block, (-1, 4, -1, 8))
    with pytest.raises(ModelError, match="--shape x=1,4,N,8"):
        load_model(path)
    model = load_model(path, options := InputOptions({"x": (3, 4, 10, 8)}))
    assert model.graph.layers[0].output.shape == (3, 4, 5, 8)
    assert model.graph.outputs[0].shape == openvino.compute(model, 60)[0].shape == (3, 2)
    path.with_suffix(".bin").unlink()
    with pytest.raises(ModelError, match=r"m\.bin, which is missing"):
        load_model(path, options)


def test_an_input_that_was_resized_in_an_editor_resizes_every_layer(path):
    path.write_text(path.read_text().replace('shape="1,4,6,8"', 'shape="2,4,6,8"'))
    assert load_model(path).graph.outputs[0].shape == (2, 2)


def test_weights_may_be_missing_but_not_truncated(small, tmp_path, openvino):
    (bare := tmp_path / "m.xml").write_bytes(small.read_bytes())
    whole, guessed = (latpred.predict(x, "amd-epyc") for x in (small, bare))
    assert guessed.latency_ms == pytest.approx(whole.latency_ms, rel=0.02)
    assert "m.bin is missing" in guessed.warnings[0]
    assert openvino.compute(load_model(bare), 60)[0].shape == (1, 1000)
    (tmp_path / "m.bin").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(ModelError, match=r"m\.bin is truncated.*git lfs pull"):
        load_model(bare)
    with pytest.raises(ModelError, match=r"Name m\.xml instead"):
        load_model(small.with_suffix(".bin"))


def test_openvino_runs_the_file_and_other_runtimes_the_graph(path, openvino, runner, litert):
    saved(path, lambda x: ops.add(x * zeros(1, dtype="f"), np.full((6, 8), 7, np.float32)))
    odd = path.rename(path.with_name("My Modèle (1).XML"))
    path.with_suffix(".bin").rename(odd.with_suffix(".BIN"))
    assert (openvino.compute(load_model(odd), 60)[0] == 7).all()
    for other in (runner, litert):
        assert other.compute(load_model(odd), 60)[0].size == 4 * 6 * 8


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_may_be_saved_by_a_windows_editor(path, encoding):
    before = latpred.predict(path, "amd-epyc").kernels
    path.write_text("\n" + path.read_text(), encoding, newline="\r\n")
    assert latpred.predict(path, "amd-epyc").kernels == before


def test_an_ir_with_fixed_shapes_needs_no_runtime(path):
    script = "import sys, latpred; sys.modules['openvino'] = None; latpred.predict(*sys.argv[1:])"
    subprocess.run([sys.executable, "-c", script, path, "amd-epyc"], check=True)


ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "XML file cannot be read"),
        (lambda _: "<annotation/>", "not an OpenVINO IR"),
        (lambda _: "<net>" * 1_000_000, "nests over"),
        (lambda _: f'<!DOCTYPE net [<!ENTITY e0 "x">{ENTITIES}]><net>&e12;</net>', "DOCTYPE"),
        (lambda text: text.replace('version="11"', 'version="7"'), "version 7 predates"),
        (lambda text: re.sub("<edge .*", "", text, count=1), "not connected"),
        (
            lambda text: text.replace(
                'from-layer="0" from-port="0"', 'from-layer="2" from-port="2"'
            ),
            "cycle",
        ),
        (lambda text: text.replace("<dim>8<", f"<dim>{2**50}<"), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_bad_file_has_its_own_message(path, damage, message):
    path.write_text(damage(path.read_text()))
    with pytest.raises(ModelError, match=message):
        load_model(path)


def test_a_huge_file_is_refused_unread(path):
    with path.open("ab") as file:
        file.truncate(10**10)
    with pytest.raises(ModelError, match="limit of 100 MB"):
        load_model(path)


def test_a_damaged_file_is_predicted_or_refused_but_never_crashes(
    path, frozen_profile, monkeypatch
):
    monkeypatch.setattr("latpred.formats.openvino.conversion.find_spec", lambda name: None)
    sound, random, refused = path.read_text(), Random(0), 0
    places = list(re.finditer(r'(?<==")[^"]*|(?<=<dim>)\d+', sound))
    words = ["", "0", "1", "-1", "7", "?", "1e9", "9" * 30, "0, 0", "Const", "Result", "Add", "u1"]
    for place in random.choices(places, k=200):
        path.write_text(sound[: place.start()] + random.choice(words) + sound[place.end() :])
        try:
            assert 0 < latpred.predict(path, "local").latency_ms < float("inf")
        except LatpredError:
            refused += 1
    assert 0 < refused < 200
