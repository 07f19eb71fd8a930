"""`latpred generate`."""

from contextlib import closing
from typing import Annotated

import typer

from latpred.api import generating
from latpred.cli import flags
from latpred.cli import placing_flags as placing
from latpred.cli.flags import described
from latpred.cli.output import show_result
from latpred.report.generated_text import LiveText, show_generation

_MODEL_HELP = "A language model's folder or ONNX file, with its weights and tokenizer.json."


def generate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL_HELP)],
    cluster: placing.RequiredCluster,
    prompt: Annotated[str, described("TEXT", "Your message, or the text to continue.")],
    max_tokens: Annotated[
        int | None, described("N", f"The most new tokens. Default: {generating.USUAL_TOKENS}.")
    ] = None,
    plan: Annotated[str | None, described("FILE", "What `partition --json` printed.")] = None,
    pin: placing.Pin = None,
    forbid: placing.Forbid = None,
    keep_input: placing.KeepInput = False,
    emulate_links: Annotated[
        bool,
        typer.Option(
            "--emulate-links", help="Hold local workers to the file's bandwidths and delays."
        ),
    ] = False,
    timeout: placing.Timeout = "10s",
    as_json: flags.Json = False,
) -> None:
    """Stream a split language model's text, and show predicted beside measured."""
    with closing(LiveText()) as live:
        generation = generating.generate(
            model,
            cluster,
            prompt,
            max_tokens=max_tokens,
            plan=plan,
            pin=placing.parse_rules(pin, "--pin"),
            forbid=placing.parse_rules(forbid, "--forbid"),
            keep_input=keep_input,
            emulate_links=emulate_links,
            timeout=timeout,
            on_text=None if as_json else live.show_text,
            on_event=live.show_event,
        )
    show_result(generation, as_json, show_generation)
