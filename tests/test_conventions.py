"""What holds for the whole package, so that a newcomer can rely on it."""

import ast
import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest

import latpred

SOURCES = {
    path: ast.parse(path.read_text()) for path in Path(latpred.__file__).parent.rglob("*.py")
}


def public_callables():
    for name in latpred.__all__:
        member = getattr(latpred, name)
        if inspect.isfunction(member):
            yield member
    for public_class in (latpred.Pipeline, latpred.GraphBuilder):
        yield public_class
        for name, method in inspect.getmembers(public_class, inspect.isfunction):
            if not name.startswith("_"):
                yield method


@pytest.mark.parametrize("function", list(public_callables()), ids=lambda x: x.__qualname__)
def test_every_public_parameter_is_documented(function):
    text = inspect.getdoc(function) or ""
    if inspect.isclass(function):
        text += "\n" + inspect.getdoc(function.__init__)
    arguments = text.partition("Args:\n")[2].partition("\n\n")[0]
    documented = re.findall(r"(?m)^ {4}\**(\w+): \S", arguments)
    assert sorted(documented) == sorted(inspect.signature(function).parameters.keys() - {"self"})


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path, tree in SOURCES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                files[node.name].append(path.name)
    assert {name: found for name, found in files.items() if len(found) > 1} == {}


def test_no_module_imports_anothers_private_name():
    private = [
        (path.name, alias.name)
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if re.match(r"_[^_]", alias.name)
    ]
    assert private == []
