import doctest
import re
import runpy
from pathlib import Path

import pytest

from pyvox.ops import render
from pyvox.stream import scene

ROOT = Path(__file__).parents[1]


def run(name):
    return runpy.run_path(ROOT / "examples" / f"{name}.py")


def test_fit_grid():
    assert -10 * run("fit_grid")["loss"].log10() > 23


def test_refine_pose():
    assert run("refine_pose")["error"].norm() < 0.005


def test_replace_grid_sample():
    assert run("replace_grid_sample")["difference"] < 1e-4


@pytest.mark.parametrize("module", [render, scene])
def test_docstring_examples(module):
    result = doctest.testmod(module)
    assert result.attempted > 0
    assert result.failed == 0


def test_the_readme_runs():
    names = {}
    for block in re.findall(
        r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL
    ):
        exec(block, names)
    assert names["features"].grad.abs().sum() > 0
    assert names["view"].depth.min() > 0


def test_links_in_the_docs_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\(([^):#]+)[)#]", page.read_text("utf-8"))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
