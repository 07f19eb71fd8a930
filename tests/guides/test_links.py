"""Every relative link in the manual leads to a file, and to a heading if it names one."""

import re

import pytest

from tests.guides.pages import ROOT


def prose_of(path):
    return re.sub(r"(?ms)^```.*?^```$", "", path.read_text(encoding="utf-8"))


def anchors_of(path):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(path))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(path):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(path)):
        name, _, anchor = link.partition("#")
        target = path.parent / name if name else path
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))], ids=lambda x: x.name
)
def test_every_link_resolves(path):
    assert list(broken_links(path)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    links = "[a](#the-run-command) [b](#comment) [c](gone.md) [d](page.md#the-run-command)"
    (page := tmp_path / "page.md").write_text(f"# The `run` command\n```\n# Comment\n```\n{links}")
    assert list(broken_links(page)) == ["#comment", "gone.md"]
