"""Which target runs a model, where the user left some of it unsaid."""

from dataclasses import replace

from latpred.device.registry import Address
from latpred.formats.recognition import OPENVINO_SUFFIXES, Format
from latpred.profiles import library
from latpred.profiles.target import Target, TargetQuery


def usual_target(query: TargetQuery, address: Address) -> Target:
    return replace(query, runtime=query.runtime or (address.adb and "litert")).with_defaults()


def target_to_run(query: TargetQuery, address: Address, model_format: Format | None) -> Target:
    """That of the profile that would predict the model. Only ONNX files change runtime for it."""
    if model_format == "tflite":
        query = replace(query, runtime=query.runtime or "litert")
    elif model_format in OPENVINO_SUFFIXES and not address.adb:
        query = replace(query, runtime=query.runtime or "openvino")
    own = [x for x in library.entries() if query.selects(x.target) and x.target.threads]
    return library.best_entry(own, model_format).target if own else usual_target(query, address)
