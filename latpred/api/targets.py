"""Which target a function that runs models means, and holding its device meanwhile."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

from latpred.device.registry import Address, exclusive_use
from latpred.device.runner import Runner
from latpred.formats.recognition import OPENVINO_SUFFIXES, Format
from latpred.profiles import library
from latpred.profiles.target import Target, TargetQuery

# True, False, or a function that gets the question and answers it.
Install: TypeAlias = bool | Callable[[str], bool]


def consent_of(install: Install, progress: bool) -> Callable[[str], bool]:
    from latpred.report.terminal import note

    def answer(question: str) -> bool:
        agreed = install(question) if callable(install) else install
        if agreed and progress:
            note("Installing the runtime on the device. That can take a few minutes.")
        return agreed

    return answer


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


@contextmanager
def waiting_for(target: Target, progress: bool) -> Iterator[Runner]:
    """A runner, once no other process is timing on its device."""
    from latpred.device.connection import connect, known_address
    from latpred.report.terminal import note

    def on_wait() -> None:
        if progress:
            note(f"Waiting for another latpred process to finish timing on '{target.device}'.")

    address = known_address(target.device)
    with exclusive_use(target.device, on_wait), connect(target, address) as runner:
        yield runner
