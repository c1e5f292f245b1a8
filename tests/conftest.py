import gc
import os

import jax
import pytest
from hypothesis import settings

from rbjax import programs
from rbjax.memo import Memo
from tests.hasty import compile_carefully, compile_hastily

gc.set_threshold(100_000)  # As the command does.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_compilations(tmp_path_factory):
    """Workers and subprocesses compile each program once between them, and leave the user's own cache alone.

    RBJAX_TEST_CACHE names a folder in which the workers' programs are kept from one run of the tests to the next.
    """
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    os.environ["XDG_CACHE_HOME"] = str(folder)
    jax.config.update("jax_compilation_cache_dir", os.environ.get("RBJAX_TEST_CACHE", str(folder / "rbjax")))
    jax.config.update("jax_compilation_cache_max_size", 10**9)  # With a limit, JAX locks the folder as it writes.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


@pytest.fixture(scope="session", autouse=True)
def hasty_compiling():
    with pytest.MonkeyPatch.context() as patch:
        if jax.default_backend() == "cpu":
            patch.setattr(jax.stages.Lowered, "compile", compile_hastily)
        yield


@pytest.fixture
def careful_compiling(monkeypatch):
    """Every program is compiled afresh, as it is for users."""
    monkeypatch.setattr(jax.stages.Lowered, "compile", compile_carefully)
    monkeypatch.setattr(programs, "PROGRAMS", Memo())


@pytest.fixture
def without_figures(monkeypatch):
    """A study's folder gets none. Drawing them takes longer than a small study does."""
    monkeypatch.setattr("rbjax.Study.plot", lambda *_, **__: None)
