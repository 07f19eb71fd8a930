"""`latpred zoo`."""

from latpred.api.zoo_listing import zoo_models
from latpred.cli import flags
from latpred.cli.output import print_json
from latpred.report.terminal import say, show_table


def zoo(as_json: flags.Json = False) -> None:
    """List the built-in models."""
    models = zoo_models().items()
    if as_json:
        print_json({"models": [{"name": name, "options": options} for name, options in models]})
        return
    rows = [
        [f"zoo:{name}", ", ".join(f"{key}={value}" for key, value in options.items())]
        for name, options in models
    ]
    show_table(["Model", "Options, with their defaults"], rows)
    say("\nOptions follow the name: zoo:mobilenet_v2,width=0.5,resolution=160")
