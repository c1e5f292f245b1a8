"""The public names: that editors and type checkers see them, and that each is documented with an example that runs."""

import ast
import doctest
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jedi
import pytest

import rbjax

ROOT = Path(rbjax.__file__).parents[1]
MODULES = [rbjax, rbjax.indices, rbjax.instances, rbjax.plots, rbjax.policies]
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}


def test_the_lazy_names_are_those_that_editors_see():
    guarded = next(node for node in ast.parse(inspect.getsource(rbjax)).body if isinstance(node, ast.If))
    seen = {alias.name: node.module for node in guarded.body for alias in node.names}
    assert sorted(seen) == rbjax.__all__
    for name, home in seen.items():
        assert getattr(getattr(rbjax, name), "__module__", "rbjax") == home


@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstring_has_the_arguments_the_result_and_an_example(name):
    public, text = PUBLIC[name], inspect.getdoc(PUBLIC[name])
    if inspect.isfunction(public) or "Args:" in text:
        assert re.findall(r"^    (\w+): ", text.partition("Returns:")[0], re.M) == list(
            inspect.signature(public).parameters
        )
    if inspect.isfunction(public):
        assert ("Returns:" in text) == (inspect.signature(public).return_annotation is not None)
    assert doctest.DocTestParser().get_examples(text)


@pytest.mark.long
@pytest.mark.parametrize("name", PUBLIC)
def test_the_docstrings_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), {"rbjax": rbjax}, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.long
def test_mypy_flags_a_users_mistakes_and_nothing_else(tmp_path):
    script = shutil.copy(Path(__file__).with_name("users_script.txt"), tmp_path / "script.py")
    command = [sys.executable, "-m", "mypy", "--cache-dir", ROOT / ".mypy_cache", "--follow-imports=silent"]
    printed = subprocess.run([*command, script], capture_output=True, text=True, cwd=ROOT).stdout
    mistakes = [number for number, line in enumerate(script.read_text().splitlines(), 1) if "# Mistake" in line]
    assert sorted(set(map(int, re.findall(r":(\d+): error", printed)))) == mistakes


def test_jedi_completes_a_lazy_name():
    completions = jedi.Script("import rbjax\nrbjax.sim", project=jedi.Project(ROOT)).complete()
    assert [each.name for each in completions] == ["simulate", "simulate_rested"]
