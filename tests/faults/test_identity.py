"""Compiled programs and saved replications are reused for the very same computation, and for no other."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax import programs
from rbjax.memo import Memo
from rbjax.objectives.choice import setup_for
from rbjax.policies import Controller, Priority
from rbjax.policies.id import IdRule
from rbjax.runtime.signature import identity
from tests.support import assert_near, bandit, long, run_command

pytestmark = pytest.mark.usefixtures("without_figures")
SHORT = {"steps": 50, "burn_in": 20, "replications": 16, "start": "stationary"}
PROBLEM = bandit(4, constraint="exactly")
SETTINGS = {"favourite": 0, "from_step": 0}


def serving(favourite, arms=10):
    """What a controller that serves this state first should earn."""
    return rbjax.exact_reward(PROBLEM, Priority(scores=np.arange(3) == favourite), arms)


class ReadsGlobal(Controller):
    def act(self, memory, states, step):
        return step.top(jnp.where(step.time >= SETTINGS["from_step"], states == SETTINGS["favourite"], False)), memory


class CallsOut(Controller):
    favourite: int | None = dataclasses.field(default=None, metadata={"static": True})

    def act(self, memory, states, step):
        def scores(states):
            return np.asarray(states) == (SETTINGS["favourite"] if self.favourite is None else self.favourite)

        return step.top(jax.pure_callback(scores, states == 0, states, vmap_method="broadcast_all")), memory


@pytest.mark.parametrize("kind", [ReadsGlobal, long(CallsOut)])
def test_a_changed_global_gives_the_new_reward_in_memory_and_on_disk(kind, monkeypatch, tmp_path):
    assert abs(serving(0) - serving(2)) > 0.05
    for favourite in (0, 2, 0):
        monkeypatch.setitem(SETTINGS, "favourite", favourite)
        assert_near(rbjax.simulate(PROBLEM, kind(), 10, **SHORT).reward, serving(favourite))
        [row] = rbjax.study(PROBLEM, kind(), 10, out=tmp_path, **SHORT).rows
        assert abs(row["reward"] - serving(favourite)) < 4.5 * row["reward_se"]
        states = [0, 1, 2] * 3 + [1]
        assert rbjax.Agent(PROBLEM, kind(), 10).act(states)[favourite:9:3].all()
    assert len({name.partition(".")[0] for part in tmp_path.glob("parts/*") for name in np.load(part)}) == 2


@pytest.mark.long
def test_a_replaced_act_gives_the_new_reward_and_trace(monkeypatch):
    for favourite in (0, 2):
        scores = np.tile(np.arange(3) == favourite, 10**4)  # A large constant is part of the code too.
        monkeypatch.setattr(
            ReadsGlobal, "act", lambda _, m, states, step, s=scores: (step.top(jnp.asarray(s)[states]), m)
        )
        assert_near(rbjax.simulate(PROBLEM, ReadsGlobal(), 10, **SHORT).reward, serving(favourite))
        watched = rbjax.trace(PROBLEM, ReadsGlobal(), 10, steps=4000, frames=1)
        assert watched.reward[0] == pytest.approx(serving(favourite), abs=0.015)


def test_controllers_that_differ_only_inside_a_callback_get_their_own_rewards():
    study = rbjax.study(PROBLEM, {"first": CallsOut(0), "last": CallsOut(2)}, 10, **SHORT)
    for row, favourite in zip(study.rows, (0, 2), strict=True):
        assert abs(row["reward"] - serving(favourite)) < 4.5 * row["reward_se"]


class Threshold(Controller):
    level: float

    def act(self, memory, states, step):
        return step.top(states == jnp.where(self.level > 0.5, 2, 0)), memory


def test_fields_are_told_apart_to_the_last_bit_and_still_compile_once(tmp_path):
    rows = [rbjax.study(PROBLEM, Threshold(level), 10, out=tmp_path, **SHORT).rows[0] for level in (0.5, 0.5 + 1e-12)]
    for row, favourite in zip(rows, (0, 2), strict=True):
        assert abs(row["reward"] - serving(favourite)) < 4.5 * row["reward_se"]
    assert rows[1]["compile_seconds"] == 0


def test_a_built_in_policy_keeps_its_key_when_its_class_is_renamed():
    before = identity(setup_for(PROBLEM, "id", 10))
    name, IdRule.__name__ = IdRule.__name__, "Other"
    try:
        assert identity(setup_for(PROBLEM, "id", 10)) == before
    finally:
        IdRule.__name__ = name


@pytest.mark.long
def test_dropped_programs_give_their_memory_maps_back(monkeypatch):
    if not Path("/proc/self/maps").exists():
        pytest.skip("only Linux lists a process's memory maps")
    monkeypatch.setattr(programs, "PROGRAMS", Memo(capacity=2))
    maps = []
    for states in range(31, 41):
        rbjax.simulate(bandit(0, states), "id", 10, **SHORT)
        maps.append(len(Path("/proc/self/maps").read_text().splitlines()))
    assert maps[-1] - maps[2] < 300


class KeyInMemory(Controller):
    def init(self, states, step):
        return step.key()

    def act(self, key, states, step):
        key, fresh = jax.random.split(key)
        return step.top(jax.random.uniform(fresh, states.shape)), key


class KeyInField(Controller):
    key: jax.Array

    def act(self, memory, states, step):
        return step.top(step.uniform() + 0 * jax.random.uniform(self.key)), memory


class TopForty(Controller):
    def act(self, memory, states, step):
        chosen = jax.lax.top_k(jnp.where(step.present, step.uniform(), -1), 40)[1]
        return jnp.zeros_like(states).at[chosen].set(1), memory


@dataclasses.dataclass(frozen=True)
class Decorated(Controller):
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(3))
    name: str = dataclasses.field(default="even", metadata={"static": True})

    def act(self, memory, states, step):
        return step.top(self.weights[states]), memory


@pytest.mark.parametrize("make", [KeyInMemory, long(lambda: KeyInField(jax.random.key(1))), TopForty, Decorated])
def test_valid_controllers_run(make):
    """Each serves 40 of 100 arms at random."""
    chain = np.einsum("a,sat->st", [0.6, 0.4], PROBLEM.transitions)
    truth = np.linalg.matrix_power(chain, 1000)[0] @ PROBLEM.rewards @ [0.6, 0.4]
    assert_near(rbjax.simulate(PROBLEM, make(), 100, **SHORT).reward, truth)
    assert rbjax.Agent(PROBLEM, make(), 100).act([0] * 100).sum() == 40
    with pytest.raises(dataclasses.FrozenInstanceError):
        make().weights = 1


def test_run_seconds_does_not_shrink_on_resume(tmp_path):
    first = rbjax.study(PROBLEM, "id", 100, out=tmp_path, **SHORT).rows[0]["run_seconds"]
    assert rbjax.study(PROBLEM, "id", 100, out=tmp_path, **SHORT).rows[0]["run_seconds"] >= first
    for part in tmp_path.glob("parts/*"):
        np.savez(part, **{name: 1e3 if "seconds" in name else array for name, array in np.load(part).items()})
    assert rbjax.study(PROBLEM, "id", 100, out=tmp_path, **SHORT | {"replications": 32}).rows[0]["run_seconds"] > 1e3


def test_files_that_numpy_2_1_wrote_open(tmp_path):
    first = rbjax.study(PROBLEM, "id", 10, out=tmp_path, **SHORT)
    rbjax.save(PROBLEM, tmp_path / "problem.npz")
    for path in tmp_path.rglob("*.npz"):
        rbjax.storage.write_arrays(path, dict(np.load(path)) | {"allow_pickle": False})
    assert np.array_equal(rbjax.load_study(tmp_path).rewards, first.rewards)
    again = rbjax.study(rbjax.load(tmp_path / "problem.npz"), "id", 10, out=tmp_path, **SHORT)
    assert np.array_equal(again.rewards, first.rewards)


def test_a_folder_that_lost_its_manifest_is_recovered(tmp_path):
    first = rbjax.study(PROBLEM, "id", 10, out=tmp_path, budget_fractions=[0.2, 0.5], **SHORT)
    parts = list(tmp_path.glob("parts/*"))
    (tmp_path / "manifest.json").unlink()
    assert rbjax.load_study(tmp_path).table.equals(first.table)
    with pytest.raises(rbjax.InputError, match="different problem"):
        rbjax.study(bandit(5), "id", 10, out=tmp_path)
    rbjax.study(PROBLEM, "id", 10, out=tmp_path, budget_fractions=[0.2, 0.5], **SHORT)
    assert (tmp_path / "manifest.json").exists()
    assert list(tmp_path.glob("parts/*")) == parts


@pytest.mark.long
def test_a_damaged_compilation_cache_heals(tmp_path):
    def run():
        done = run_command("simulate", "adherence", "--arms=9", "--json", env={"XDG_CACHE_HOME": str(tmp_path)})
        assert (done.returncode, done.stderr) == (0, "")
        return {path: path.read_bytes() for path in tmp_path.glob("rbjax/*-cache")}

    for path, stored in run().items():
        path.write_bytes(stored[:100])
        Path(str(path).replace("-cache", "-atime")).unlink()
    healed = run()
    assert healed and all(len(stored) > 100 for stored in healed.values())
