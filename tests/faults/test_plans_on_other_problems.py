"""A controller that was built for one problem, and is run on another."""

import pickle
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax import InputError, RestlessBandit, WeaklyCoupledMDP
from rbjax.instances import typed
from rbjax.policies import (
    FTVA,
    ID,
    Controller,
    CountController,
    LPIndex,
    LPUpdate,
    Passive,
    Policy,
    Priority,
    RandomTiebreak,
    RoundRobin,
    SetExpansion,
    Whittle,
)
from rbjax.runtime.signature import signature
from tests.support import NO_LOSS_SEEN, UNSETTLED, assert_near, bandit, long, run_of, tolerating

THREE, FOUR = bandit(0), bandit(0, 4)
TRUTH = bandit(1)
SHORT = {"steps": 200, "burn_in": 50, "replications": 32, "progress": False}


def patients(count):
    chances = np.sort(np.random.default_rng(0).uniform(0.05, 0.95, (4, 5000)), axis=0)[:, :count]
    named = dict(zip(("bad_passive", "bad_active", "good_passive", "good_active"), chances, strict=True))
    return RestlessBandit.two_state(**named, budget=count // 10, horizon=40, start="bad")


def timed(problem, horizon):
    return problem.replace(horizon=horizon, start=0)


def barring(state):
    return RestlessBandit(THREE.transitions, THREE.rewards, 0.4, available=[[1, each != state] for each in range(3)])


def costing(cost, budget=0.4):
    return WeaklyCoupledMDP(THREE.transitions, [[0, 1], [0, 2], [0, 3]], [[0, cost]], [budget])


@dataclass(frozen=True)
class OnModel(Policy):
    policy: Policy
    model: rbjax.Problem

    def build(self, problem):
        return self.policy.build(self.model)


class ByTable(Controller):
    scores: np.ndarray

    def act(self, memory, states, step):
        return step.top(self.scores[states]), memory


class ByReward(Policy):
    def build(self, problem):
        return ByTable(problem.rewards[:, 1])


class Capped(CountController):
    most: np.ndarray

    def allocate(self, memory, counts, step):
        active = jnp.minimum(counts, self.most)
        return jnp.stack([counts - active, active], axis=-1), memory


class OneOfEach(Policy):
    def build(self, problem):
        return Capped(np.ones(problem.states))


class Wrapping(Controller):
    inner: Any

    def act(self, memory, states, step):
        return self.inner.act(memory, states, step)


def test_a_plan_for_twenty_patients_is_refused_for_five_thousand():
    plan = Whittle().build(patients(20))
    with pytest.raises(InputError, match=r"Whittle built .* kinds of arm is 20, not 5,000\. Pass the policy itself"):
        rbjax.simulate(patients(5000), plan, replications=8)


@pytest.mark.parametrize(
    "use",
    [
        lambda plan: rbjax.simulate(FOUR, plan, 10),
        lambda plan: rbjax.trace(FOUR, plan, 10),
        lambda plan: rbjax.Agent(FOUR, plan, 10),
        lambda plan: rbjax.Actor(FOUR, plan),
        lambda plan: rbjax.check_policy(plan, FOUR),
        lambda plan: rbjax.exact_reward(FOUR, plan, 3),
        lambda plan: rbjax.mean_field(FOUR, plan),
    ],
)
def test_every_way_in_refuses_it(use):
    built = LPIndex().build(THREE)
    for plan in (built, pickle.loads(pickle.dumps(built)), OnModel(LPIndex(), THREE), Wrapping(built)):
        with pytest.raises(InputError, match="number of states is 3, not 4"):
            use(plan)


@tolerating("number of states is 3, not 4")
def test_a_study_makes_it_an_error_row():
    [row] = rbjax.study(FOUR, LPIndex().build(THREE), 10, progress=False).rows
    assert row["status"] == "error" and "number of states is 3, not 4" in row["message"]


@pytest.mark.parametrize(
    ("policy", "model", "problem", "reason"),
    [
        *[
            (each, FOUR, THREE, "states is 4, not 3")
            for each in (ID(), FTVA(), SetExpansion(), LPUpdate(), ByReward(), OneOfEach())
        ],
        (ID(), typed(2, 3, 2, 1), typed(3, 2, 2, 1), "kinds of arm is 2, not 3"),
        (ID(), typed(1, 3, 3, 1), typed(1, 3, 2, 1), "actions is 3, not 2"),
        (LPUpdate(), typed(1, 3, 2, 2), typed(1, 3, 2, 1), "budgets is 2, not 1"),
        *[(each, timed(THREE, 3), timed(THREE, 5), "3 steps, not 5") for each in (ID(), LPIndex(), LPUpdate())],
        (RandomTiebreak(), timed(THREE, 5), THREE, "5 steps, not the long run"),
        *[(each, THREE, costing(2), "a restless bandit") for each in (Whittle(), RoundRobin(), LPUpdate())],
        (Passive(), barring(0), THREE.replace(constraint="exactly"), "budget unspent"),
        (RandomTiebreak(), costing(2), THREE.replace(constraint="exactly"), "budget unspent"),
        *[
            (each, barring(0), barring(1), "unavailable")
            for each in (Priority(order=[1]), ID(single_arm_policy=[0, 0.5, 0]), FTVA(), LPUpdate())
        ],
        (RoundRobin(), THREE, barring(1), "unavailable"),
        (LPIndex(), timed(THREE, 3), timed(barring(1), 3), "unavailable"),
    ],
)
def test_the_message_names_what_does_not_fit(policy, model, problem, reason):
    with pytest.raises(InputError, match=reason):
        rbjax.Agent(problem, policy.build(model), 10)
    actor, environment = rbjax.Actor(model, policy, 10), rbjax.Environment(problem, 10)
    state = jax.eval_shape(environment.reset, jax.random.key(0))
    for method, arguments in ((rbjax.Actor.init, ()), (rbjax.Actor.act, [()])):
        with pytest.raises(InputError, match=reason):
            jax.jit(method)(actor, *arguments, environment, state)


@pytest.mark.parametrize("problem", [TRUTH, TRUTH.replace(budget_fraction=0.7), timed(TRUTH, 4)])
def test_a_plan_on_a_wrong_model_earns_what_its_ranking_does(problem):
    ranking = Priority(scores=Whittle().state_scores(THREE))
    for plan in (Whittle().build(timed(THREE, 7)), OnModel(Whittle(), THREE)):
        assert rbjax.exact_reward(problem, plan, 4) == rbjax.exact_reward(problem, ranking, 4)


@pytest.mark.parametrize(
    ("plan", "problem", "actions"),
    [
        (lambda: RoundRobin().build(FOUR), THREE, [1, 1, 0, 0, 0]),
        (lambda: RoundRobin().build(barring(1)), barring(0), [0, 1, 1, 0, 0]),
        (lambda: Priority(order=[2]).build(barring(1)), barring(0), [0, 0, 1, 0, 0]),
        (lambda: ID(single_arm_policy=[1, 1, 1]).build(THREE), costing(2), [1, 0, 0, 0, 0]),
    ],
)
def test_a_plan_that_can_keep_to_other_terms_does(plan, problem, actions):
    assert rbjax.Agent(problem, plan(), 5).act([0, 1, 2, 0, 1]).tolist() == actions


@pytest.mark.long
@pytest.mark.parametrize(("cost", "budget", "active"), [(4, 0.4, 1), (2, 0.2, 1), (2, 0.8, 4)])
def test_a_count_rule_keeps_to_the_true_costs_and_budgets(cost, budget, active):
    model, problem = costing(2), costing(cost, budget).replace(start=2)
    plan = LPUpdate().build(model)
    assert rbjax.Agent(problem, plan, 10).act([2] * 10).sum() == active
    assert rbjax.mean_field(problem, plan, steps=1).active[0] == pytest.approx(active / 10)
    actor, environment = rbjax.Actor(model, LPUpdate()), rbjax.Environment(problem, 10)
    state = environment.reset(jax.random.key(0))
    actions, _ = jax.jit(rbjax.Actor.act)(actor, actor.init(environment, state), environment, state)
    assert actions.sum() == active


@tolerating(*UNSETTLED, NO_LOSS_SEEN)
@pytest.mark.parametrize(
    ("policy", "problem"),
    [(FTVA(), TRUTH), long(LPUpdate(), TRUTH), long(RandomTiebreak(), timed(TRUTH, 6))],
    ids=["ftva", "lp_update", "over_time"],
)
def test_single_arms_and_counts_agree_on_a_plan_from_a_wrong_model(policy, problem):
    plan, options = policy.build(THREE), {"replications": 4096, "progress": False} if problem.is_timed else SHORT
    assert_near(
        rbjax.simulate(problem, plan, 3, engine="per_arm", **options).reward, rbjax.exact_reward(problem, plan, 3)
    )


def test_saved_work_of_one_model_is_not_used_for_another():
    def saved_as(policy):
        return signature(run_of(TRUTH, policy, 3, "counts"))

    assert len({saved_as(LPUpdate().build(model)) for model in (THREE, THREE, bandit(2), TRUTH)}) == 3
    assert saved_as(LPUpdate().build(TRUTH)) == saved_as(LPUpdate())


def test_building_changes_no_controller_that_the_user_keeps():
    kept = ByTable(np.arange(4.0))

    class Keeping(Policy):
        def build(self, problem):
            return kept

    assert [rbjax.Agent(problem, Keeping(), 5).problem.states for problem in (THREE, FOUR)] == [3, 4]
    assert list(vars(kept)) == ["scores"]


@pytest.mark.parametrize("policy", [Whittle(), ByReward()])
def test_a_controller_that_went_through_jax_is_still_refused(policy):
    copied = jax.tree.map(lambda table: table + 0, policy.build(THREE))
    with pytest.raises(rbjax.InputError, match="number of states is 3, not 4"):
        rbjax.Agent(FOUR, copied, 5)
    assert jax.tree.structure(copied) == jax.tree.structure(policy.build(TRUTH))
