"""The examples in the manual and the docstrings run, and so does the self-check."""

import ast
import doctest
import importlib.util
import re

import pytest

import knn_accel
from knn_accel import __main__ as self_check

from .helpers import ROOT, run_python

HAS_TORCH = importlib.util.find_spec("torch") is not None
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCES_WITH_EXAMPLES = [
    path.relative_to(ROOT)
    for path in sorted((ROOT / "knn_accel").rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


def scripts(page):
    """A page's blocks make one script, but a block with a main guard is a script of its own.

    Blocks that need a GPU are left to tests/backends/cuda.
    """
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    blocks = [block for block in blocks if not re.search(r'backend="cuda|import cupy', block)]
    blocks = [block for block in blocks if HAS_TORCH or "import torch" not in block]
    joined = "\n".join(block for block in blocks if "__main__" not in block)
    return [script for script in [joined, *(b for b in blocks if "__main__" in b)] if script]


@pytest.mark.parametrize("page", [page for page in PAGES if scripts(page)], ids=lambda p: p.name)
@pytest.mark.slow
def test_examples_run(page, tmp_path):
    for script in scripts(page):
        (tmp_path / "example.py").write_text(script, encoding="utf-8")
        launcher = "import runpy; runpy.run_path('example.py', run_name='__main__')"
        run_python(launcher, cwd=tmp_path, PYTHONPATH=str(ROOT), MPLBACKEND="Agg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.is_file()
        text = target.read_text(encoding="utf-8") if anchor else ""
        headings = re.findall(r"^#+ (.*)", text.lower(), re.M)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert anchor in ["", *anchors]


@pytest.mark.parametrize("path", SOURCES_WITH_EXAMPLES, ids=lambda path: path.as_posix())
def test_docstring_examples(path):
    """Public classes name their package as their module, so `testmod` would pass them by."""
    source = (ROOT / path).read_text(encoding="utf-8")
    module = importlib.import_module(".".join(path.with_suffix("").parts).removesuffix(".__init__"))
    names = {"KNN": knn_accel.KNN, **vars(module)}
    parser, runner = doctest.DocTestParser(), doctest.DocTestRunner()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            docstring = ast.get_docstring(node) or ""
            name = getattr(node, "name", module.__name__)
            runner.run(parser.get_doctest(docstring, names, name, str(path), None))
    assert runner.failures == 0
    assert runner.tries == source.count(">>> ")


def test_the_self_check_reports_each_backend(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["knn_accel"])
    monkeypatch.setattr(self_check, "ROWS", 2000)
    assert self_check.main() == 0
    printed = capsys.readouterr().out
    assert "are identical" in printed
    for name in knn_accel.available_backends():
        assert re.search(rf"{name} +accuracy 0\.9\d+", printed)
        assert re.search(rf"{name} +[\d,]+ queries/s", printed)
