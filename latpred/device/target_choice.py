"""Which target runs a model, where the user left some of it unsaid."""

from dataclasses import replace

from latpred.device.registry import Address
from latpred.formats.table import Format
from latpred.profiles import library
from latpred.profiles.target import PHONE_RUNTIME, Target, TargetQuery, runtimes_reading


def usual_target(query: TargetQuery, address: Address) -> Target:
    """The target with the defaults for what the user left out."""
    return replace(query, runtime=query.runtime or (address.adb and PHONE_RUNTIME)).with_defaults()


def target_to_run(query: TargetQuery, address: Address, model_format: Format | None) -> Target:
    """That of the profile that would predict the model. Only ONNX files change runtime for it."""
    readers = runtimes_reading(model_format)
    if readers and Target(query.device).runtime not in readers:
        usable = [name for name in readers if not address.adb or name == PHONE_RUNTIME]
        query = replace(query, runtime=query.runtime or next(iter(usable), None))
    own = [x for x in library.entries(query.device) if query.selects(x.target) and x.target.threads]
    return library.best_entry(own, model_format).target if own else usual_target(query, address)
