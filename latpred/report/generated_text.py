"""A language model's text as it comes, and then its figures, in the terminal."""

import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

from latpred.pipeline.coordinator import Event
from latpred.pipeline.text.generation import Generation
from latpred.report.beside_measured import show_basis, show_pairs
from latpred.report.terminal import note, say, warn

# Control codes but for tabs and line feeds, and what reverses the direction of writing.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MEGABYTES = re.compile(r"[\d,]+ MB")


class LiveText:
    """The text goes to stdout, and events to stderr."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._is_mid_line = False
        self._warned: set[str] = set()

    def show_text(self, text: str) -> None:
        """Print it at once, with control codes spelled out."""
        with self._lock:
            print(_UNSAFE.sub(lambda x: repr(x[0])[1:-1], text), end="", flush=True)
            self._is_mid_line = not text.endswith("\n")

    def show_event(self, event: Event) -> None:
        """Print it on a line of its own, without changing the text in a file."""
        with self._lock, suppress(OSError):
            if self._is_mid_line and sys.stdout.isatty() and sys.stderr.isatty():
                print(file=sys.stderr)
                self._is_mid_line = False
            if event.kind == "warning":
                warn([event.text])
                self._warned.add(_MEGABYTES.sub("", event.text))
            else:
                note(event.text)

    def not_yet_shown(self, warnings: Iterable[str]) -> list[str]:
        """A text that ends early has a lower peak, which makes no new warning."""
        return [text for text in warnings if _MEGABYTES.sub("", text) not in self._warned]

    def close(self) -> None:
        if self._is_mid_line:
            with suppress(OSError):
                print(flush=True)


def show_generation(result: Generation) -> None:
    """Print predicted beside measured."""
    pairs = {
        "First token, ms": (result.predicted_time_to_first_token_ms, result.time_to_first_token_ms),
        "Tokens a second": (result.predicted_tokens_per_s, result.tokens_per_s),
    }
    for host in dict.fromkeys(x.host for x in result.plan.stages if x.units):
        sizes = (
            x.get(host) for x in (result.predicted_peak_memory_bytes, result.peak_memory_bytes)
        )
        predicted, measured = (size and size / 1e6 for size in sizes)
        pairs[f"Peak memory of {host}, MB"] = predicted, measured
    say()
    show_pairs(pairs)
    route = " -> ".join(x.host for x in result.plan.stages if x.units)
    links = ", over emulated links" * result.emulated
    counts = f"{len(result.tokens)} token(s) after a prompt of {result.prompt_tokens}"
    say(f"\n{counts}, on {route}{links}.", "bold")
    if not result.is_finished:
        say("The text was cut short. --max-tokens allows more, up to the model's context.")
    show_basis(result.plan, result.slowdowns)
    if any(event.kind == "switched" for event in result.events):
        say("The cache was rebuilt on the way. The rates are the last plan's, without that pause.")
