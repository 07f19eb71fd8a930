"""The changes to a model that are worth a second prediction."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from latpred.errors import some_of
from latpred.graph.operators import operator_of
from latpred.graph.structure import Dialect, Graph, Layer
from latpred.loading.built_decoders import USUAL_PRECISION, BuiltDecoder
from latpred.loading.models import Model
from latpred.lowering import transposes
from latpred.lowering.precision_forms import dynamic_form, has_halves, int8_form, is_quantised
from latpred.lowering.rectifying import find_rectifiers, with_relu
from latpred.lowering.widening import widened
from latpred.profiles.advice.item import AdviceKind
from latpred.profiles.profile import Profile
from latpred.profiles.target import Target
from latpred.profiles.what_if import in_precision
from latpred.zoo.decoders import WEIGHT_BITS

_USUAL_BLOCKS = (4, 8, 16)  # floats in a vector, for a runtime whose rules show no block


@dataclass(frozen=True)
class Rewrite:
    """Rewrites of one kind and `topic` are alternatives, of which only the best is advised."""

    kind: AdviceKind
    action: str
    make: Callable[[], Model]  # which may raise `ModelError`
    layers: tuple[Layer, ...] = ()
    affects_accuracy: bool = True
    topic: str = ""


def rewrites_of(model: Model, profile: Profile) -> Iterator[Rewrite]:
    graph, target = model.graph, profile.record.target
    if graph.step is not None:
        yield from _narrower_weights(model)
        return
    yield from _precisions(model, target)
    if target.runtime == "onnxruntime" and model.as_staged() is not model:
        action = "Export with keep_initializers_as_inputs=False, so that weights are constants."
        yield Rewrite("export", action, model.as_staged, affects_accuracy=False)
    # Conversions lie between the layers of such a file, which is changed at its float source.
    elif not (graph.dialect is Dialect.ONNX and is_quantised(graph)):
        yield from _activations(model)
        yield from _channels(model, profile)
        yield from _layouts(model)


def _changed(model: Model, rewrite: Callable[[Graph], Graph]) -> Callable[[], Model]:
    return lambda: replace(model, graph=rewrite(model.graph))


def _narrower_weights(model: Model) -> Iterator[Rewrite]:
    """Only one that is built from its description can be built again."""
    if not isinstance(built := model.steps, BuiltDecoder) or (step := model.graph.step) is None:
        return

    def rebuilt(precision: str) -> Model:
        steps = replace(built, precision=precision)
        return replace(model, graph=steps(step.new_tokens, step.past_tokens), steps=steps)

    for precision, bits in WEIGHT_BITS.items():
        if bits < WEIGHT_BITS[built.precision or USUAL_PRECISION]:
            action = f"Quantise the weights to {bits} bits. --precision {precision} predicts that."
            yield Rewrite("precision", action, partial(rebuilt, precision), topic=precision)


def _precisions(model: Model, target: Target) -> Iterator[Rewrite]:
    products = tuple(x for x in model.graph.layers if operator_of(x.op).affine)

    def quantised(how: str, form: Callable[[Graph], Graph], layers: Iterable[Layer]) -> Rewrite:
        def make() -> Model:
            floats = in_precision(model, "float32", target.format).as_staged()
            return Model(model.name, form(floats.in_format(target.format).graph))

        subject = "the float model again" if is_quantised(model.graph) else "to 8 bits"
        return Rewrite("precision", f"Quantise {subject}, with {how}.", make, tuple(layers))

    if target.dialect is Dialect.LITERT:
        yield quantised("the converter's full integer quantisation", int8_form, products)
    else:
        static = "ONNX Runtime's quantize_static and activation_type=QuantType."
        yield quantised(f"{static}QUInt8", partial(int8_form, dtype="uint8"), products)
        yield quantised(f"{static}QInt8", int8_form, products)
    dense = [x for x in products if x.weights and not operator_of(x.op).windowed]
    if dense and target.runtime == "onnxruntime":
        how = 'ONNX Runtime\'s quantize_dynamic and op_types_to_quantize=["MatMul"]'
        yield quantised(how, dynamic_form, dense)
    if is_quantised(model.graph) or has_halves(model.graph):
        floats = partial(in_precision, model, "float32", target.format)
        yield Rewrite("precision", "Use the float32 model.", floats, affects_accuracy=False)


def _activations(model: Model) -> Iterator[Rewrite]:
    for name, found in find_rectifiers(model.graph).items():
        subject = f"the {len(found)} {name} activations" if found[1:] else f"the {name} activation"
        yield Rewrite(
            "activation",
            f"Replace {subject} with ReLU, and train again.",
            _changed(model, partial(with_relu, rectifiers=found)),
            tuple(layer for x in found for layer in x.layers),
            topic=name,
        )


def _channels(model: Model, profile: Profile) -> Iterator[Rewrite]:
    tests = [
        test
        for rule in profile.record.rules.layouts
        for condition in (rule.reads_blocked, rule.writes_blocked)
        for alternative in condition.alternatives
        for test in alternative
        if test.relation == "multiple of"
    ]
    if model.graph.dequantisers:  # a new weight would no longer count as stored in 8 bits
        return
    for block in sorted({test.number for test in tests}) or _USUAL_BLOCKS:
        for merges_groups in (False, True):
            found = widened(model.graph, block, merges_groups)
            if found is None or found.merged_groups != merges_groups:
                continue
            counts = some_of([f"{old} to {new}" for old, new in sorted(found.counts.items())], 4)
            steps = [f"round channel counts up to multiples of {block} ({counts})"] * bool(counts)
            steps += [f"give grouped convolutions {block} channels a group"] * merges_groups
            text = ", and ".join(steps).capitalize()
            yield Rewrite(
                "channels",
                f"{text}. With zeros as the new weights, the outputs stay the same.",
                partial(replace, model, graph=found.graph),
                found.layers,
                affects_accuracy=False,
            )


def _layouts(model: Model) -> Iterator[Rewrite]:
    if ends := transposes.boundary_transposes(model.graph):
        shapes = [
            f"feed '{x.input().name}' as {list(x.output.shape)}"
            if x.input() in model.graph.inputs
            else f"read '{x.output.name}' as {list(x.input().shape)}"
            for x in ends
        ]
        yield Rewrite(
            "layout",
            f"Drop the transposes at the model's ends: {some_of(shapes, 3)}. This gains only if "
            "your own code need not transpose instead.",
            _changed(model, partial(transposes.without_boundary_transposes, transposes=ends)),
            tuple(ends),
            affects_accuracy=False,
            topic="ends",
        )
    if stretches := transposes.channels_last_layers(model.graph):
        ops = {layer.op for layer in stretches}
        has_norms = "LayerNormalization" in ops
        steps = ["1x1 convolutions for the linear layers"] * ("MatMul" in ops)
        steps += ["BatchNorm for LayerNorm, and train again"] * has_norms
        how = f": use {' and '.join(steps)}" if steps else ""
        yield Rewrite(
            "layout",
            f"Stay in NCHW, with no transposes to NHWC and back{how}.",
            _changed(model, partial(transposes.kept_channels_first, stretches=stretches)),
            tuple(stretches),
            affects_accuracy=has_norms,
        )
