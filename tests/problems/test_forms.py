"""Each form in which people hold a problem, against its clean equal."""

import json

import jax.numpy as jnp
import numpy as np
import pandas
import pytest
from scipy import sparse

import rbjax
from rbjax import RestlessBandit, WeaklyCoupledMDP, cli, indices
from rbjax.indices import chains
from rbjax.policies import ID, Controller, CountController, Priority
from rbjax.policies.names import BUILT_IN
from tests.support import NO_LOSS_SEEN, bandit, tolerating

CLEAN = bandit(4, 3)
P, R = CLEAN.transitions, CLEAN.rewards
TYPED = rbjax.instances.typed(types=5, states=3, actions=4, budgets=2)
STATES = ["low", "mid", "high"]


def assert_same(problem, clean):
    for name in ("P", "r", "c", "budgets_per_arm", "fractions"):
        assert getattr(problem, name) == pytest.approx(getattr(clean, name), abs=1e-15)


def frame(array, rows, columns, row_names=STATES, column_names=STATES):
    return pandas.DataFrame(array, row_names, column_names).iloc[rows, columns]


@pytest.mark.parametrize(
    "make",
    [
        lambda: RestlessBandit(P.swapaxes(1, 2), R, 0.4, axes="ssa"),
        lambda: RestlessBandit(
            [sparse.csr_array(P[:, 0]), sparse.coo_matrix(P[:, 1])], sparse.csc_array(R), 0.4, axes="ass"
        ),
        lambda: RestlessBandit.from_matrices(
            passive=sparse.csr_matrix(P[:, 0]), active=P[:, 1], rewards=R, budget_fraction=0.4
        ),
        lambda: RestlessBandit(P, np.repeat(R[..., None], 3, axis=-1), 0.4),
        lambda: RestlessBandit(P.swapaxes(0, 1), np.repeat(R.T[..., None], 3, axis=-1), 0.4, axes="ass"),
        lambda: RestlessBandit(
            [pandas.DataFrame(P[:, 0]), pandas.DataFrame(P[:, 1]).iloc[::-1]], pandas.DataFrame(R), 0.4, axes="ass"
        ),
        lambda: RestlessBandit(
            [frame(P[:, 0], [0, 1, 2], [2, 0, 1]), frame(P[:, 1], [1, 2, 0], [1, 0, 2])],
            frame(R, [2, 1, 0], [1, 0], column_names=["passive", "active"]),
            0.4,
            axes="ass",
        ),
        lambda: RestlessBandit.from_matrices(
            passive=frame(P[:, 0], [0, 1, 2], [2, 0, 1]),
            active=frame(P[:, 1], [1, 2, 0], [1, 0, 2]),
            budget_fraction=0.4,
            passive_rewards=pandas.Series(R[:, 0], STATES)[::-1],
            active_rewards=R[:, 1],
        ),
    ],
)
def test_forms_of_one_bandit(make):
    assert_same(make(), CLEAN)


@pytest.mark.parametrize("shared", [False, True])
def test_rewards_and_costs_shared_or_for_each_kind(shared):
    random = np.random.default_rng(0)
    kinds = () if shared else (5,)
    by_state, by_action, by_move = (random.random(kinds + shape) for shape in [(3,), (3, 4), (3, 4, 3)])
    for given, full in [
        (by_state, by_state[..., None]),
        (by_action, by_action),
        (by_move, (TYPED.P * by_move).sum(-1)),
    ]:
        problem = WeaklyCoupledMDP(TYPED.P, given, TYPED.c, TYPED.budgets_per_arm, population="types")
        assert problem.r == pytest.approx(np.broadcast_to(full, (5, 3, 4)), abs=1e-15)
    paid = by_action * [0, 1, 1, 1]
    for given, full in [(paid[..., 0, :], paid[..., :1, :]), (paid, paid)]:
        for costs, budgets in [(given, 0.2), ([given, 2 * given], [0.2, 0.3])]:
            problem = WeaklyCoupledMDP(TYPED.P, TYPED.r, costs, budgets, population="types")
            assert (problem.c[-1] == np.size(budgets) * full).all()


def test_two_state_arms():
    p = np.random.default_rng(0).random((4, 2, 2))
    columns = {
        "bad_passive": p[:, 0, 0],
        "bad_active": p[:, 0, 1],
        "good_passive": p[:, 1, 0],
        "good_active": p[:, 1, 1],
    }
    clean = RestlessBandit(np.stack([1 - p, p], -1), [[[0, 0], [1, 1]]] * 4, 0.5, population="individuals", axes="sas")
    assert_same(RestlessBandit.two_state(**columns, budget=2), clean)
    one = RestlessBandit.two_state(
        bad_passive=0.1, bad_active=0.55, good_passive=0.8, good_active=0.9, budget_fraction=0.2
    )
    assert_same(one, rbjax.load("adherence"))


@tolerating(NO_LOSS_SEEN)
def test_a_budget_in_arms_is_the_share_that_it_makes():
    counted, options = RestlessBandit(P, R, budget=3), {"replications": 8, "steps": 20, "burn_in": 20, "start": 0}
    rows = rbjax.study(counted, "id", [7, 30], **options).rows
    for row in rows:
        clean = rbjax.simulate(CLEAN, "id", row["arms"], budget_fraction=3 / row["arms"], **options)
        assert (row["reward"], row["upper_bound"], row["budget"]) == (clean.reward.mean, clean.upper_bound, 3)
    assert rbjax.relax(counted, arms=30).upper_bound == rows[1]["upper_bound"]


def test_kinds_with_different_numbers_of_states():
    small, large = bandit(1, 2), bandit(2, 4)
    problem = RestlessBandit(
        [small.transitions, large.transitions], [small.rewards, large.rewards], 0.4, population="types"
    )
    # Splitting a state into three equal copies changes nothing either.
    copies = [0, 1, 1, 1]
    split = small.transitions[copies][..., copies] / [1, 3, 3, 3]
    clean = RestlessBandit([split, large.transitions], [small.rewards[copies], large.rewards], 0.4, population="types")
    assert rbjax.relax(problem).upper_bound == pytest.approx(rbjax.relax(clean).upper_bound, abs=1e-10)
    assert rbjax.exact_reward(problem, "whittle", 3) == pytest.approx(
        rbjax.exact_reward(clean, "whittle", 3), abs=1e-10
    )
    assert rbjax.mean_field(problem, "myopic", steps=1, start="uniform").histogram[0] == pytest.approx(
        [3 / 8, 3 / 8, 1 / 8, 1 / 8]
    )
    with pytest.raises(rbjax.InputError, match="kind 0 in state 3, which that kind does not have"):
        problem.replace(start=3)


AVAILABLE = np.array([[1, 1], [1, 0], [1, 1]], bool)
TEMPTING = np.add(R, [[0, 1], [0, 5], [0, 1]])
BARRED = RestlessBandit(P * AVAILABLE[..., None], TEMPTING, 0.4, available=AVAILABLE)
PENALISED = RestlessBandit(P, np.where(AVAILABLE, TEMPTING, -1e4), 0.4)


def test_unavailable_actions_in_the_lp_the_indices_and_files(tmp_path):
    assert RestlessBandit(P, np.where(AVAILABLE, TEMPTING, -np.inf), 0.4).fingerprint == BARRED.fingerprint
    assert rbjax.relax(BARRED).upper_bound == pytest.approx(rbjax.relax(PENALISED).upper_bound, abs=1e-10)
    for find in (indices.lp, lambda problem: indices.whittle(problem.transitions, problem.rewards)):
        assert find(BARRED).values == pytest.approx(
            np.where(AVAILABLE[:, 1], find(PENALISED).values, -np.inf), abs=1e-7
        )
    for name in ("p.json", "p.npz"):
        rbjax.save(BARRED, tmp_path / name)
        assert rbjax.load(tmp_path / name).fingerprint == BARRED.fingerprint
    assert json.loads((tmp_path / "p.json").read_text())["rewards"][1][1] is None


@pytest.mark.parametrize("name", sorted(set(BUILT_IN) - {"passive", "set_optimization", "set_expansion_lp_index"}))
def test_no_policy_takes_an_unavailable_action(name):
    policy = Priority(order=[1, 0, 2]) if name == "priority" else name
    agent, states = rbjax.Agent(BARRED.replace(budget_fraction=0.2), policy, 20), np.arange(20) % 3
    actions = np.array([agent.act(states) for _ in range(8)])
    assert actions.any() and not actions[:, states == 1].any()
    if name == "round_robin":
        assert np.ptp(actions[:, states != 1].sum(axis=0)) == 1 and (actions.sum(axis=1) == 4).all()


def test_on_counts_a_twin_cannot_make_its_arm_take_one():
    # An arm that did would earn less than one that is passive, and the two problems differ only in that.
    harsher = BARRED.with_rewards(np.where(AVAILABLE, BARRED.r, -9.0))
    assert rbjax.exact_reward(harsher, "ftva", 2, start=1) == pytest.approx(
        rbjax.exact_reward(BARRED, "ftva", 2, start=1)
    )


class Careless(Controller):
    def act(self, memory, states, step):
        return step.top(states == 1), memory


class Careful(Controller):
    def act(self, memory, states, step):
        return step.top(states == 1, among=step.available(states)), memory


class CarelessCounts(CountController):
    def allocate(self, memory, counts, step):
        active = jnp.minimum(counts, step.budget) * jnp.array([0, 1, 0])
        return jnp.stack([counts - active, active], axis=-1), memory


def test_a_users_controller_is_stopped_from_taking_one():
    assert rbjax.Agent(BARRED, Careful(), 5).act([1, 1, 1, 1, 0]).tolist() == [0, 0, 0, 0, 1]
    for call in (
        lambda: rbjax.Agent(BARRED, Careless(), 5).act([1] * 5),
        lambda: rbjax.exact_reward(BARRED, CarelessCounts(), 5),
    ):
        with pytest.raises(rbjax.InputError, match="chose an unavailable action"):
            call()


def test_names_stand_for_numbers(tmp_path, capsys):
    named = RestlessBandit(P, R, 0.4, state_names=STATES, action_names=["wait", "call"], start="High", horizon=2)
    clean = CLEAN.replace(start=2, horizon=2)
    assert named.fingerprint == clean.fingerprint
    assert rbjax.exact_reward(
        named, Priority(order=["mid", "low"]), 3, start=["mid", "low", "mid"]
    ) == rbjax.exact_reward(clean, Priority(order=[1, 0]), 3, start=[1, 0, 1])
    rbjax.save(named, path := tmp_path / "p.json")
    assert cli.run(f"act {path} --arms 3 --start low,high,mid --policy priority --order high".split()) == 0
    assert capsys.readouterr().out == "id,state,action\n0,low,wait\n1,high,call\n2,mid,wait\n"


def test_a_policy_as_a_solver_returns_it():
    for noisy in ([1 + 1e-9, -1e-13, 0.5], [[-1e-9, 1], [1 + 1e-13, -1e-13], [0.5, 0.5]]):
        assert ID(single_arm_policy=noisy).probabilities(CLEAN).tolist() == [[[0, 1], [1, 0], [0.5, 0.5]]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RestlessBandit(P, R, 3), "For a number of arms, give budget"),
        (lambda: RestlessBandit(P, R, budget=0.3), "For a share of the arms, give budget_fraction"),
        (lambda: RestlessBandit(P, R), "Give one of budget"),
        (lambda: rbjax.relax(RestlessBandit(P, R, budget=3)), "how many arms there are. Give arms"),
        (lambda: rbjax.simulate(RestlessBandit(P, R, budget=3), arms=2), "only 2 arms"),
        (lambda: RestlessBandit(np.full((9, 2, 2), 0.3), [0, 1], 0.2), "use RestlessBandit.two_state"),
        (lambda: RestlessBandit(np.full((2, 2, 2), 0.3), [0, 1], 0.2), "use RestlessBandit.two_state"),
        (
            lambda: RestlessBandit(np.full((2, 2, 2, 2), 0.5), [[0, 1], [2, 3]], 0.2, population="types"),
            r"as \[M, S\] or as \[S, A\]",
        ),
        (
            lambda: RestlessBandit(P, R, 0.4, available=AVAILABLE[:, ::-1], state_names=STATES),
            "Action 0 is unavailable in state mid",
        ),
        (lambda: BARRED.replace(constraint="exactly"), "too few arms may be able to act"),
        (
            lambda: rbjax.simulate(BARRED, ID(single_arm_policy=[1, 1, 1])),
            r"\[1\]\[1\] is 1. That action is unavailable",
        ),
        (lambda: RestlessBandit(P * AVAILABLE[..., None], R, 0.4, state_names=STATES), r"\(state 'mid'\) sums to 0"),
        (lambda: RestlessBandit(P * AVAILABLE[..., None], R, 0.4), "a row of zeros. .* say so with available"),
        (lambda: RestlessBandit((P * 50).round(), R, 0.4), r"\[0\]\[0\] sums to .* look like counts. Divide"),
        (lambda: RestlessBandit(P * 100, R, 0.4), "look like percentages"),
        (lambda: RestlessBandit(P * 0.7, R, 0.4), r"sums to 0.7, not 1. Correct these probabilities.$"),
        (lambda: RestlessBandit(3 * (P - np.eye(3)[:, None]), R, 0.4), "rate matrix: .* discrete.* length changes the"),
        (
            lambda: RestlessBandit.from_matrices(passive=P[:, 0], active=P[:, 1] - np.eye(3), rewards=R, budget=1),
            r"active\[0\]\[0\] is -.* rate matrix",
        ),
        (lambda: RestlessBandit(P * [1, 1, -0.01], R, 0.4), "cannot be negative.$"),
        (lambda: RestlessBandit(P, R, 0.4, state_names="aab"), "a list of 3 names"),
        (lambda: RestlessBandit(P, R, 0.4, state_names=STATES, start=["low", "top"]), "unknown state 'top'"),
        (
            lambda: RestlessBandit(P, pandas.Series([1, 2, 3], ["low", "mid", "top"]), 0.4, state_names=STATES),
            "same labels",
        ),
        (lambda: RestlessBandit([sparse.eye_array(10**5)] * 2, R, 0.4), "limit is 200,000,000"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(make, message):
    with pytest.raises(rbjax.InputError, match=message):
        make()


@pytest.mark.parametrize(
    "problem", [rbjax.load("gilbert-elliott", memory=20, stay_good=0.95), rbjax.load("age-of-information", p=0)]
)
def test_extrapolated_whittle_indices_are_those_of_high_precision(problem, monkeypatch):
    precise = indices.whittle(problem.transitions, problem.rewards).values
    monkeypatch.setattr(chains.precise, "MAX_STATES", 0)
    assert indices.whittle(problem.transitions, problem.rewards).values == pytest.approx(precise, abs=1e-7)


def test_a_multichain_arm_of_260_states():
    long, short = (rbjax.load("gilbert-elliott", memory=memory) for memory in (130, 45))
    found, known = (indices.whittle(each.transitions, each.rewards).values.reshape(2, -1) for each in (long, short))
    assert found[:, :45] == pytest.approx(known, abs=1e-7)
