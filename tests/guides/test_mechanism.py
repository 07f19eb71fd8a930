"""The guides' test can fail, and rewriting a page mends it."""

import pytest

from tests.guides.outputs import is_shown_exactly, lines_not_printed, with_gaps
from tests.guides.pages import Step, follow, steps_of, unrun_commands
from tests.guides.rewrite import rewritten

PRINTED = "Model  ms\n─────────\na    1.25\nb      12\n\nMeasured 3 days ago.\n"
PAGE = """Save this as `sum.py`:

```python
print(1 + 1, "a", "b", "c", sep="\\n")
```

```console
$ python \\
    sum.py
3
...
c
```

```console measured
$ latpred measure zoo:lenet --device local
As it was.
```

```python
print("Hello")
```

```text
Goodbye
```

```sh
cat photo | latpred run --endless \\
    --top 1  # a comment
```
"""


@pytest.mark.parametrize(
    ("old", "new", "is_true"),
    [
        ("1.25", "1.26", True),
        ("3 days ago", "just now", True),
        ("a    1.25\nb      12", "...", True),
        ("1.25", "1.27", False),
        ("12", "13", False),
        ("Model", "Network", False),
        ("b      12\n", "", False),
        ("ago.\n", "ago.\n...\nMore\n", False),
    ],
)
def test_exact_output_may_differ_only_by_rounding_and_age(old, new, is_true):
    assert is_shown_exactly(PRINTED.replace(old, new), PRINTED) == is_true


def test_measured_output_needs_its_words_but_not_its_numbers_or_warnings():
    assert lines_not_printed("Model ms\n...\nb -1,000.5\nwarning: Busy.\n", PRINTED) == []
    assert lines_not_printed("Model s\na 1\na 2\n", PRINTED) == ["Model s", "a 2"]


def test_pasting_keeps_the_gaps():
    assert with_gaps("Model  s\n...\nb 9\n...\n", PRINTED) == "Model  ms\n...\nb      12\n...\n"


def test_rewriting_changes_only_the_output_that_is_not_measured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert rewritten(PAGE) == PAGE.replace("3\n", "2\n").replace("Goodbye", "Hello")
    assert [step.is_measured for step in steps_of(PAGE)] == [False, False, True, False]
    assert unrun_commands(PAGE) == [["run", "--endless", "--top", "1"]]


def test_a_command_that_fails_is_never_pasted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError, match="Unknown device"):
        follow(Step(command="latpred predict zoo:lenet --device nowhere"), {})
