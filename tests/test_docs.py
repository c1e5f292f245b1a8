"""Runs the manual. `python` and `sh` blocks run in order, in one folder for each page. A block that starts with
a file's name in a comment is written to that file. Commands in `console` blocks are long or need other machines, so
they are only parsed."""

import re
import shlex
from pathlib import Path

import pytest

import rbjax
from rbjax import cli
from tests.support import NO_LOSS_SEEN, tolerating

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(text):
    return [
        shlex.split(line, comments=True) for line in re.findall(r"^(?:srun )?(?:rbjax|scripts/run) (.*)", text, re.M)
    ]


def marked(page):
    """The tutorial shows a warning, and explains it."""
    marks = [tolerating(NO_LOSS_SEEN)] * (page.name == "tutorial.md") + [pytest.mark.long] * (page.stem != "README")
    return pytest.param(page, marks=marks, id=page.name)


@pytest.mark.parametrize("page", [marked(page) for page in PAGES if blocks(page)])
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("rbjax.cli.cache.keep_compilations", lambda: None)
    names = {}
    for language, text in blocks(page):
        if file := re.match(r"# (\w+\.\w+)\n", text):
            Path(file[1]).write_text(text.removeprefix(file[0]) if language == "text" else text, encoding="utf-8")
        elif language == "python":
            exec(compile(text, str(page), "exec"), names)
        for arguments in commands(text):
            assert cli.parser().parse_args(arguments).command == arguments[0]
            assert language == "console" or cli.run(arguments) == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8"))
    assert [
        target for target in targets if not target.startswith("https://") and not (page.parent / target).exists()
    ] == []


def test_the_api_reference_lists_every_public_name():
    listed = re.search(r"members: \[(.*)\]", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"))[1].split(", ")
    assert sorted([*listed, "indices", "instances", "plots", "policies"]) == rbjax.__all__
