"""Runs the code of the README, the manual and the docstrings, and checks what the reference covers.

A page shows a block's output in a `text` block right after it, or in a comment on each `print`
line. In both, `...` stands for any text.
"""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jsparse as js

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
PRINTED = re.compile(r"^ *print\(.*\)  # (.*\n)", re.M)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]
PUBLIC = {name: getattr(js, name) for name in js.__all__ if name != "linalg"} | {
    f"linalg.{name}": getattr(js.linalg, name) for name in js.linalg.__all__
}


def docstring_examples():
    for found in pkgutil.walk_packages(js.__path__, "jsparse."):
        source = Path(found.module_finder.find_spec(found.name).origin).read_text("utf-8")
        if ">>> " in source:  # The kernels have no examples, and would import numba.
            tests = doctest.DocTestFinder().find(importlib.import_module(found.name))
            yield from (test for test in tests if test.examples)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "An indented block would not be run."
    for block in blocks:
        code, line = block[1], text.count("\n", 0, block.start(1))
        if "import torch" in code:  # Only the benchmark extra installs it.
            pytest.importorskip("torch")
        exec(compile("\n" * line + code, str(page), "exec"), namespace)
        printed, shown = capsys.readouterr().out, block[2] or "".join(PRINTED.findall(code))
        if shown:
            same = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
            assert same, f"{page.name}:{line} shows\n{shown}but prints\n{printed}"


@pytest.mark.parametrize("example", list(docstring_examples()), ids=lambda example: example.name)
def test_docstring(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example.globs = {"js": js, "jax": jax, "jnp": jnp, "np": np}
    report = []
    result = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert not result.failed, "".join(report)


def test_every_public_name_has_a_docstring():
    members = {
        f"SparseArray.{name}": getattr(js.SparseArray, name)
        for name in dir(js.SparseArray)
        if not name.startswith("_") and name not in js.SparseArray.__slots__
    }
    assert [name for name, value in (PUBLIC | members).items() if not value.__doc__] == []


def test_every_public_name_is_in_the_reference():
    listed = re.findall(r"^::: jsparse\.(\S+)", (ROOT / "docs/api.md").read_text("utf-8"), re.M)
    assert set(PUBLIC) - set(listed) == set()
