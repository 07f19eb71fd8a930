"""Predicts a model as if its file had another precision, and labels the result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, get_args

from latpred.errors import ModelError, cause_of
from latpred.formats.table import Format
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.loading.models import Model
from latpred.lowering.precision_forms import float_form, has_halves, int8_form, is_quantised
from latpred.profiles.prediction import Prediction
from latpred.quantities import one_of
from latpred.zoo.decoders import WEIGHT_BITS

Precision = Literal["float32", "int8"]
AskedPrecision = Literal[Precision, "int4"]  # the last only of a language model's weights
_LABELS = {"float32": "as if in float32", "int8": "as if quantised to int8"}
_NOTES = {
    "float32": "This is a what-if, with float32 in place of the model's narrower numbers. A real "
    "float32 file may differ, so prefer that.",
    "int8": "This is a what-if: the model as the runtime's static quantiser would leave it by "
    "default. It says nothing of accuracy. A real int8 file may differ, so prefer that.",
}
_MEASURING = " Measure them with: "


def parse_precision(given: str | None) -> Precision | None:
    choices: tuple[Precision, ...] = get_args(Precision)
    return None if given is None else one_of(given, choices, "precision")


def parse_asked_precision(given: str | None) -> AskedPrecision | None:
    choices: tuple[AskedPrecision, ...] = get_args(AskedPrecision)
    return None if given is None else one_of(given, choices, "precision")


def what_if_label(prediction: Prediction) -> str:
    """Empty for a prediction of the file as it is."""
    return next((x for x in _LABELS.values() if prediction.profile.endswith(x)), "")


def in_precision(model: Model, precision: Precision, wanted: Format) -> Model:
    """The model itself if there is nothing to change. `wanted` is the target runtime's format."""
    was_quantised = is_quantised(model.graph)
    is_float32 = not was_quantised and not has_halves(model.graph)
    if was_quantised if precision == "int8" else is_float32:
        return model
    try:
        changed = model.as_staged()
        if not is_float32:
            changed = replace(changed, graph=float_form(changed.graph))
        graph = changed.in_format(wanted).graph
        return Model(model.name, int8_form(graph) if precision == "int8" else graph)
    except (ModelError, *MALFORMED_MODEL_ERRORS) as error:
        cause = cause_of(error, "one of its layers has no such form")
        raise ModelError(
            f"{model.name}: Predict a {precision} file of this model, without --precision. This "
            f"one cannot be predicted {_LABELS[precision]}: {cause.rstrip('.')}."
        ) from error


def _check_decoder(model: Model, precision: AskedPrecision) -> None:
    """One without a file was built in that precision."""
    graph = model.graph
    bits = {layer.attrs["bits"] for layer in graph.layers if "bits" in layer.attrs}
    own = min(bits, default=8 if is_quantised(graph) else 16 if has_halves(graph) else 32)
    if model.original is not None and own != WEIGHT_BITS[precision]:
        raise ModelError(
            f"{model.name}: Its weights have {own} bits. For --precision {precision}, name the "
            "model's config.json from Hugging Face in its place, or export it in that precision."
        )


def predict_what_if(
    model: Model, precision: AskedPrecision, wanted: Format, predict: Callable[[Model], Prediction]
) -> Prediction:
    if model.graph.step is not None:
        _check_decoder(model, precision)
        return predict(model)
    if precision == "int4":
        raise ModelError(
            f"{model.name}: Choose int8 or float32. --precision int4 is for a language model's "
            "config.json or zoo name."
        )
    changed = in_precision(model, precision, wanted)
    result = predict(changed)
    if changed is model:
        note = "The model is quantised already, so --precision int8 leaves it as it is."
        return replace(result, warnings=(*result.warnings, *[note] * (precision == "int8")))
    # `--missing` would time the kernels of the file as it is, which are others.
    warnings = [text.partition(_MEASURING)[0] for text in result.warnings]
    outputs = {
        old.name: {"shape": list(old.shape), "dtype": new.dtype}
        for old, new in zip(model.graph.outputs, changed.graph.outputs, strict=True)
    }
    return replace(
        result,
        profile=f"{result.profile}, {_LABELS[precision]}",
        warnings=(*warnings, _NOTES[precision]),
        outputs=outputs,
    )
