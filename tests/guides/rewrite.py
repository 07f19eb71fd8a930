"""Runs the commands of the README and the guides, and pastes their output into the pages.

Without --measured, it leaves the `console measured` blocks as they are, and needs nothing.
"""

import argparse
import os
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from latpred.files import write_atomically
from tests.guides.outputs import is_shown_exactly, with_gaps
from tests.guides.pages import PAGES, follow, steps_of

# `home` holds a full profile already, so the command need only add to it.
_RESUMED = {"latpred profile": "--budget 2m"}


def rewritten(page, measured=None):
    """`measured` is a folder with `home` and the downloads, which the first such block gets."""
    pasted, is_prepared = [], False
    for step in steps_of(page):
        if step.is_measured and not measured:
            continue
        if step.is_measured and not is_prepared:
            _prepare(measured)
            is_prepared = True
        printed = follow(step, _RESUMED)
        if step.output and (step.is_measured or not is_shown_exactly(page[step.output], printed)):
            pasted.append((step.output, with_gaps(page[step.output], printed)))
    for place, output in reversed(pasted):
        page = page[: place.start] + output + page[place.stop :]
    return page


def _prepare(folder):
    for path in folder.iterdir():
        if path.name == "home":
            shutil.copytree(path, os.environ["LATPRED_HOME"], dirs_exist_ok=True)
        else:
            Path(path.name).symlink_to(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    parser.add_argument(
        "--measured",
        type=lambda text: Path(text).absolute(),
        metavar="FOLDER",
        help="it holds what the pages' sh blocks download, and `home` with a profile of `local`",
    )
    given = parser.parse_args()
    for path in given.pages:
        page = path.read_text(encoding="utf-8")
        with TemporaryDirectory() as folder, chdir(folder):
            os.environ["LATPRED_HOME"] = str(Path("home").absolute())
            new = rewritten(page, given.measured)
        if new != page:
            write_atomically(path, new.encode())
        print(f"{path.name}: {'unchanged' if new == page else 'rewritten'}")


if __name__ == "__main__":
    main()
