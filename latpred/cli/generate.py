"""`latpred generate`."""

from contextlib import closing
from typing import Annotated

import typer

from latpred.api import generating
from latpred.cli import flags
from latpred.cli import placing_flags as placing
from latpred.cli.flags import described
from latpred.cli.grouped_help import grouped
from latpred.cli.output import print_json
from latpred.report.generated_text import LiveText, show_generation
from latpred.report.terminal import warn

_MODEL_HELP = "A language model's folder or ONNX file, with its weights and tokenizer.json."

COMMAND = grouped({"prompt": "Text", "cluster": "Hosts", "plan": "Plan", "as_json": "Results"})


def generate(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL_HELP)],
    prompt: Annotated[str, described("TEXT", "Your message, or the text to continue.")],
    *,
    max_tokens: Annotated[
        int | None, described("N", f"The most new tokens. Default: {generating.USUAL_TOKENS}.")
    ] = None,
    cluster: placing.RequiredCluster,
    emulate_links: placing.EmulateLinks = False,
    timeout: placing.Timeout = "10s",
    plan: placing.PlanFile = None,
    pin: placing.Pin = None,
    forbid: placing.Forbid = None,
    keep_input: placing.KeepInput = False,
    as_json: flags.Json = False,
) -> None:
    """Generate text with a language model split across hosts."""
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
    if as_json:
        print_json(generation.to_dict())
    else:
        show_generation(generation)
    warn(live.not_yet_shown(generation.warnings))
