"""Runs the examples at a small size, and the notebook."""

import json
import runpy
from pathlib import Path

import pytest

from tests.support import NO_LOSS_SEEN, long, tolerating

EXAMPLES = Path(__file__).parents[1] / "examples"
SCRIPTS = sorted(EXAMPLES.glob("*.py"))


@tolerating(NO_LOSS_SEEN)
@pytest.mark.parametrize("script", [SCRIPTS[0], *map(long, SCRIPTS[1:])], ids=lambda script: script.stem)
def test_an_example_makes_its_figure_which_the_manual_shows(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [script.name, "--small"])
    runpy.run_path(str(script))
    assert (tmp_path / f"{script.stem}.png").read_bytes().startswith(b"\x89PNG")
    assert f"figures/{script.stem}.png" in (EXAMPLES.parent / "docs" / "examples.md").read_text(encoding="utf-8")


@pytest.mark.long
def test_the_notebook_runs():
    names = {}
    for cell in json.loads((EXAMPLES / "colab.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(line for line in cell["source"] if not line.startswith("%")), names)
    assert "<table" in names["study"]._repr_html_()
