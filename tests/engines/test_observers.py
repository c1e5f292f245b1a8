"""What `record=` keeps, on every path, against plain NumPy on the arms' whole history."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from distributed import Client

import rbjax
from rbjax.estimation.estimates import estimate
from rbjax.runtime import runner
from tests.faults.problems import patients
from tests.runtime.local_cluster import local_cluster
from tests.support import NO_LOSS_SEEN, UNSETTLED, assert_near, bandit, long, saved_replications, tolerating

pytestmark = tolerating(NO_LOSS_SEEN, *UNSETTLED)
STEPS, BURN_IN, ARMS = 11, 3, 37
BUILT_IN = ["actions_by_arm", "reward_by_arm", "reward_by_step"]
SHORT = {"steps": STEPS, "burn_in": BURN_IN, "start": "stationary", "replications": 35}
PATHS = {
    "ID kernel": lambda: (bandit(1, constraint="exactly"), "id"),
    "general": lambda: (rbjax.instances.typed(2, 3, 3, 2), "id"),
    "individuals, by priority": lambda: (patients(ARMS), "whittle"),
    "individuals, by ID": lambda: (rbjax.load("heterogeneous", arms=ARMS, states=3), "id"),
}


@dataclass
class History(rbjax.Observer):
    first_step: int = 0

    def init(self, states, step):
        by_arm = jnp.zeros((STEPS, step.width))
        return dict.fromkeys(["states", "actions", "rewards", "next_states"], by_arm) | {"first": states}

    def update(self, memory, move, step):
        time = step.time - self.first_step
        seen = {name: value for name, value in move._asdict().items() if name != "weight"}
        return memory | {name: memory[name].at[time].set(value) for name, value in seen.items()}


@dataclass
class Visits(rbjax.Observer):
    state: int = 0

    def init(self, states, step):
        return jnp.zeros(step.width)

    def update(self, memory, move, step):
        return memory + (move.states == self.state)


def assert_same_result(first, second):
    ours, theirs = (each.row() | {"rewards": each.rewards} for each in (first, second))
    np.testing.assert_equal(*({name: row[name] for name in row if "seconds" not in name} for row in (ours, theirs)))


@pytest.mark.parametrize(
    ("path", "discount", "schedule"),
    [
        ("ID kernel", None, None),
        ("general", 0.9, None),
        long("ID kernel", 0.9, "gpu"),
        long("general", None, "gpu"),
        long("individuals, by priority", 0.9, None),
        long("individuals, by ID", None, None),
    ],
)
def test_the_records_are_those_of_the_very_arms_that_were_measured(path, discount, schedule):
    problem, policy = PATHS[path]()
    options = {"engine": "per_arm", "schedule": schedule}
    options |= {"horizon": STEPS, "discount": discount, "start": "uniform", "replications": 35} if discount else SHORT
    result = rbjax.simulate(problem, policy, ARMS, record=[*BUILT_IN, History(0 if discount else BURN_IN)], **options)
    assert_same_result(result, rbjax.simulate(problem, policy, ARMS, **options))

    found, kinds = result.recorded, problem.arm_types(ARMS)
    states, actions, after = (found[f"History.{name}"].astype(int) for name in ("states", "actions", "next_states"))
    rewards, weights = problem.r[kinds, states, actions], discount ** np.arange(STEPS) if discount else 1 / STEPS
    assert np.array_equal(states[:, 0], found["History.first"])
    assert np.array_equal(states[:, 1:], after[:, :-1])
    assert np.array_equal(rewards, found["History.rewards"])
    assert (problem.budgets(ARMS) + 1e-9 >= problem.c[:, kinds, states, actions].sum(axis=-1).T).all()
    luck = (after == 0) - problem.P[kinds, states, actions, 0]
    assert_near(rbjax.Estimate(luck[:, -1].mean(), 0.5 / math.sqrt(luck[:, -1].size), 100), 0)

    assert np.array_equal(found["actions_by_arm"], (actions > 0).sum(axis=1))
    assert found["reward_by_arm"] == pytest.approx((weights * rewards.swapaxes(1, 2)).sum(axis=-1), abs=1e-12)
    assert found["reward_by_step"] == pytest.approx(rewards.mean(axis=-1), abs=1e-12)
    assert found["reward_by_arm"].mean(axis=1) == pytest.approx(result.rewards, abs=1e-12)
    if problem.population:
        by_type = [found["reward_by_arm"][:, kinds == kind].mean() for kind in range(problem.types)]
        assert result.reward_by_type == pytest.approx(by_type, abs=1e-12)


@pytest.mark.parametrize(("policy", "engine"), [("whittle", "counts"), long("id", "hybrid")])
def test_the_reward_by_step_needs_no_single_arms(policy, engine):
    options = SHORT | {"steps": 70}
    result = rbjax.simulate(bandit(1), policy, 10**7, record={"curve": "reward_by_step"}, **options)
    assert_same_result(result, rbjax.simulate(bandit(1), policy, 10**7, **options))
    assert (result.engine, result.recorded["curve"].shape) == (engine, (35, 70))
    assert result.recorded["curve"].mean(axis=1) == pytest.approx(result.rewards, abs=1e-12)


@pytest.mark.long
def test_auto_turns_to_single_arms_and_the_record_is_of_the_final_run():
    result = rbjax.simulate(
        bandit(1, constraint="exactly"), "id", 3000, record="actions_by_arm", steps=20, rel_error=0.03
    )
    assert (result.engine, result.replications > 64) == ("per_arm", True)
    assert result.recorded["actions_by_arm"].shape == (result.replications, 3000)
    assert (result.recorded["actions_by_arm"].sum(axis=1) == result.steps * round(3000 * result.budgets[0])).all()


def test_a_study_saves_and_resumes_its_records(tmp_path, monkeypatch):
    monkeypatch.setattr(rbjax.Study, "export", lambda *_: None)

    def study(observer, replications):
        options = SHORT | {"replications": replications, "record": {"visits": observer}, "out": tmp_path}
        return rbjax.study(bandit(1), "id", ARMS, **options).recorded[0]["visits"]

    first, more = study(Visits(), 33), study(Visits(), 66)
    assert saved_replications(tmp_path) == 66
    assert np.array_equal(more[:33], first)
    assert np.array_equal(rbjax.load_study(tmp_path).recorded[0]["visits"], more)
    # An observer that was edited gets nothing of the old one's.
    assert (more + study(Visits(1), 66) + study(Visits(2), 66) == STEPS).all()


@pytest.mark.long
def test_a_cluster_gives_the_same_records():
    options = SHORT | {"record": [*BUILT_IN, Visits(1)]}
    with local_cluster() as cluster, Client(cluster, set_as_default=False) as client:
        cluster.scale(1)
        shared = rbjax.study(bandit(1), "id", [ARMS, 50], scheduler=client, **options)
    np.testing.assert_equal(shared.recorded, rbjax.study(bandit(1), "id", [ARMS, 50], **options).recorded)
    assert shared.recorded[1]["Visits"].shape == (35, 50)


@pytest.mark.long
def test_an_observer_may_call_python():
    class Doubled(Visits):
        def result(self, memory):
            like = jax.ShapeDtypeStruct(memory.shape, jnp.float32)
            return jax.pure_callback(lambda each: 2 * each, like, memory.astype(jnp.float32), vmap_method="sequential")

    found = rbjax.simulate(bandit(1), "id", ARMS, record=[Visits(), Doubled()], **SHORT).recorded
    assert np.array_equal(found["Doubled"], 2 * found["Visits"])


@dataclass
class OneStepLate(rbjax.Observer):
    action: int

    def init(self, states, step):
        return {"last": jnp.zeros(step.width, bool), "total": 0}

    def update(self, memory, move, step):
        return {"last": move.actions == self.action, "total": memory["total"] + memory["last"].sum()}

    def result(self, memory):
        return memory["total"]


def test_observers_that_differ_only_in_what_they_carry_share_no_program():
    record = {"passive": OneStepLate(0), "active": OneStepLate(1)}
    result = rbjax.simulate(bandit(1, constraint="exactly"), "id", ARMS, record=record, **SHORT)
    active = round(ARMS * result.budgets[0])
    assert (result.recorded["active"] == (STEPS - 1) * active).all()
    assert (result.recorded["passive"] == (STEPS - 1) * (ARMS - active)).all()


class Lottery(rbjax.policies.Controller):
    def act(self, memory, states, step):
        return step.top(step.uniform(0)), memory


class Audit(Visits):
    def update(self, memory, move, step):
        return memory + (move.actions - 0.5) * (step.uniform(0) - 0.5)


@pytest.mark.long
def test_an_observers_random_numbers_are_its_own():
    found = rbjax.simulate(bandit(1), Lottery(), 32, record={"one": Audit(), "other": Audit()}, **SHORT).recorded
    assert not np.array_equal(found["one"], found["other"])
    assert_near(estimate(found["one"].mean(axis=1)), 0)


class WithAKey(Visits):
    def result(self, memory):
        return {"visits": memory, "key": jax.random.key(0)}


class Clashing(Visits):
    def result(self, memory):
        return {"a.b": memory, "a": {"b": memory}}


class Shrinking(Visits):
    def update(self, memory, move, step):
        return memory.sum()


class Misspelt(Visits):
    def update(self, memory, move, step):
        return memory + move.state


@pytest.mark.parametrize("call", [rbjax.simulate, rbjax.study])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"record": "calls"}, "Unknown output to record 'calls'. Use one of: actions_by_arm"),
        ({"record": Visits}, "Give an instance of an Observer"),
        ({"record": WithAKey()}, r"key<fry> at result\['key'\]"),
        ({"record": Clashing()}, "under names that differ"),
        ({"record": Shrinking()}, "Shrinking.update changed its memory's shapes"),
        ({"record": Misspelt()}, r"Misspelt.update failed \(.*test_observers.py, line \d+\): AttributeError"),
        ({"record": "reward_by_arm", "arms": 10**8, "replications": 10**5}, r"at least 8e\+04 GB"),
        ({"record": "reward_by_step", "steps": 10**9, "replications": 10**4}, r"at least 8e\+04 GB"),
        ({"record": "reward_by_arm", "arms": 10**9}, "up to N = 100,000,000"),
    ],
)
def test_what_cannot_be_recorded_is_refused_before_any_work(call, options, message, monkeypatch):
    monkeypatch.setattr(runner.Runner, "drive", None)
    with pytest.raises(rbjax.InputError, match=message):
        call(bandit(1), "id", **{"arms": ARMS} | options)


def test_a_record_that_outgrows_the_memory_with_the_default_replications_is_refused(monkeypatch):
    monkeypatch.setattr(runner, "usable_memory", lambda: 10**5)
    with pytest.raises(rbjax.InputError, match="Give fewer replications"):
        rbjax.simulate(bandit(1), "id", ARMS, record="reward_by_arm")


@pytest.mark.parametrize(("policy", "engine"), [("whittle", "counts"), ("id", "hybrid")])
def test_engines_without_single_arms_say_so(policy, engine):
    with pytest.raises(rbjax.InputError, match="does not hold single arms, so it cannot record actions_by_arm"):
        rbjax.simulate(bandit(1), policy, ARMS, engine=engine, record="actions_by_arm")
