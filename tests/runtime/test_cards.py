"""Choosing a CUDA build and explaining an unused card, with a stand-in for the driver's own tool."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

import pytest

import rbjax
from rbjax.runtime import cards, devices
from tests.support import bandit

ROOT = Path(__file__).parents[2]
H100, OLD_H100, V100 = (
    "NVIDIA H100 80GB HBM3, 580.65.06, 9.0",
    "NVIDIA H100, 550.54.15, 9.0",
    "Tesla V100, 580.65.06, 7.0",
)


def executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """Makes nvidia-smi report these cards."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    return lambda *lines, status=0: executable(
        tmp_path / "bin/nvidia-smi", "".join(f"echo '{line}'\n" for line in lines) + f"exit {status}"
    )


@pytest.mark.parametrize(
    ("lines", "status", "extras"),
    [
        ([H100], 0, "[dev,cuda]"),
        ([OLD_H100], 0, "[dev,cuda12]"),
        ([V100], 0, "[dev,cuda12]"),
        ([H100, V100], 0, "[dev,cuda12]"),
        (["Tesla K80, 470.57.02, 3.7"], 0, "[dev]"),
        (["It could not communicate with the driver."], 9, "[dev]"),
    ],
)
def test_setup_installs_the_build_that_suits_the_driver(driver, tmp_path, lines, status, extras):
    driver(*lines, status=status)
    for name in ("scripts/setup", "rbjax/runtime/cards.py", "pyproject.toml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("pip", "python"):
        executable(tmp_path / ".venv/bin" / name, f'echo "$@" >> {tmp_path}/calls')
    subprocess.run([tmp_path / "scripts/setup", "dev"], check=True, capture_output=True)
    assert (tmp_path / "calls").read_text().splitlines()[-1].endswith(extras)


@pytest.mark.parametrize(
    ("card", "installed", "message"),
    [
        (H100, {}, r'No CUDA build of JAX is installed.*pip install ".\[cuda\]"'),
        (V100, {"jax-cuda13-plugin": "1"}, r"needs driver 580 and compute capability 7.5.*cuda13-pjrt.*\[cuda12\]"),
        (OLD_H100, {"jax-cuda12-plugin": "0.7"}, "is version 0.7, but jaxlib is 1.*uninstall jax-cuda12-plugin"),
        (H100, {"jax-cuda12-plugin": "1", "jax-cuda13-plugin": "1"}, "they clash"),
        (H100, {"jax-cuda13-plugin": "1"}, "failed to start"),
        ("Tesla K80, 470.57.02, 3.7", {}, "Update the driver"),
    ],
)
def test_an_unused_card_is_explained(driver, monkeypatch, card, installed, message):
    if devices.jax.default_backend() != "cpu":
        pytest.skip("this machine's card is in use")
    driver(card)
    monkeypatch.setattr(cards, "_version", ({"jaxlib": "1"} | installed).get)
    monkeypatch.setattr(devices, "_unused_card_warning", cards.unused_card_warning)
    with pytest.warns(rbjax.ResultWarning, match=f"has a GPU .* so the CPU is used.*{message}"):
        result = rbjax.simulate(bandit(1), "id", 20, steps=50, replications=64)
    assert result.device == result.to_dict()["device"] == "cpu"


@pytest.mark.parametrize(
    ("system", "machine", "has_wsl"),
    [("win32", "AMD64", True), ("darwin", "x86_64", False), ("linux", "ppc64le", False)],
)
def test_a_platform_with_no_cuda_build_is_not_told_to_install_one(driver, monkeypatch, system, machine, has_wsl):
    driver(H100)
    monkeypatch.setattr(cards, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(cards, "platform", SimpleNamespace(machine=lambda: machine))
    warning = cards.unused_card_warning()
    assert "only for Linux" in warning and "pip" not in warning and ("WSL 2" in warning) == has_wsl
    assert cards.build_for(cards.find_cards()) is None


def with_a_busy_card(call, **environment):
    """What a new process prints, in which JAX has a plugin that fails as CUDA's does."""
    code = f"""
import warnings, jax.extend.backend, rbjax
def start():
    raise RuntimeError("CUDA_ERROR_DEVICE_UNAVAILABLE: CUDA-capable device(s) is/are busy or unavailable")
jax.extend.backend.register_backend_factory("card", start, priority=400, fail_quietly=False)
warnings.showwarning = lambda message, category, *_: print(category.__name__, message)
problem = rbjax.load("three-state")
try:
    print({call})
except rbjax.InputError as error:
    print("InputError", error)
"""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"} | environment
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    ).stdout


def test_a_busy_card_is_a_warning_and_the_cpu_gives_the_result():
    call = "rbjax.simulate(problem, 'id', 20, steps=20, burn_in=5, replications=64)"
    printed = with_a_busy_card(f"(result := {call}).device, result.reward")
    assert re.match("ResultWarning .* so the CPU is used. JAX said: .* busy or unavailable. If another", printed)
    with warnings.catch_warnings(action="ignore"):
        assert printed.endswith(f"cpu {eval(call, {'rbjax': rbjax, 'problem': rbjax.load('three-state')}).reward}\n")


@pytest.mark.long
@pytest.mark.parametrize(
    "call",
    [
        "rbjax.Environment(problem, 5)",
        "rbjax.Actor(problem, 'whittle', 5)",
        "rbjax.Agent(problem, 'whittle', 5)",
        "rbjax.trace(problem, 'id', 5, steps=2)",
    ],
)
def test_a_busy_card_is_a_warning_whatever_needs_it_first(call):
    assert with_a_busy_card(call).startswith("ResultWarning This machine has a GPU, but it failed to start")


@pytest.mark.long
def test_a_busy_card_that_was_demanded_is_an_error():
    printed = with_a_busy_card("rbjax.simulate(problem)", JAX_PLATFORMS="card")
    assert re.match("InputError JAX_PLATFORMS is 'card', which failed to start.* busy or unavailable. Unset", printed)


@pytest.mark.parametrize(("name", "value"), [("JAX_PLATFORMS", "cpu"), ("CUDA_VISIBLE_DEVICES", "")])
def test_a_card_that_was_turned_off_on_purpose_is_not_mentioned(driver, monkeypatch, name, value):
    driver(H100)
    assert cards.unused_card_warning()
    monkeypatch.setenv(name, value)
    assert cards.unused_card_warning() is None


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(devices, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert devices.usable_cores() == cores
