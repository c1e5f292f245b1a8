import numpy as np
import pytest

import rbjax
from rbjax import RestlessBandit, WeaklyCoupledMDP
from tests.support import bandit

P, R = bandit().transitions, bandit().rewards
COSTS = np.array([[[0, 1.0]] * 3])


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


COUPLED, RESTRICTED = WeaklyCoupledMDP(P, R, COSTS, [0.4]), RestlessBandit(P, changed(R, (1, 1), -np.inf), 0.4)
MATRICES, BY_MOVE = [[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.1, 0.9]]], [[[0, 1], [0, 1]], [[-0.3, 0.7], [-0.3, 0.7]]]
PAID_BY_MOVE = RestlessBandit(MATRICES, BY_MOVE, 0.3, axes="ass")


def test_new_rewards_by_the_next_state_are_read_in_their_layout():
    replaced = PAID_BY_MOVE.replace(rewards=[0, 1]).replace(rewards=BY_MOVE, axes="ass")
    assert replaced.rewards == pytest.approx(np.array([[0.1, 0.2], [0.8, 0.6]]))
    assert replaced.fingerprint == PAID_BY_MOVE.fingerprint


def test_one_more_action_can_be_made_unavailable():
    replaced = RESTRICTED.replace(available=[[1, 0], [1, 0], [1, 1]])
    assert np.array_equal(replaced.rewards, changed(R, (slice(2), 1), -np.inf))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: RestlessBandit(changed(P, (2, 1), [0.5, 0.3, 0.1]), R, 0.4), r"transitions\[2\]\[1\] sums to 0.9"),
        (lambda: RestlessBandit(changed(P, (1, 0), [1.1, -0.1, 0]), R, 0.4), r"transitions\[1\]\[0\]\[1\] is -0.1"),
        (lambda: RestlessBandit(P, changed(R, (2, 0), np.nan), 0.4), r"rewards\[2\]\[0\] is nan"),
        (lambda: RestlessBandit(P.swapaxes(0, 1), R, 0.4), r"looks like \[A, S, S\]"),
        (lambda: RestlessBandit(P.swapaxes(0, 2), R, 0.4), "probably transposed"),
        (lambda: RestlessBandit(P, R.T, 0.4), "looks transposed"),
        (lambda: RestlessBandit(P, [[0, 1], [0], [0, 1]], 0.4), r"rewards\[1\] has 1 entries"),
        (lambda: RestlessBandit(P, [[0, 1], [0, "x"], [0, 1]], 0.4), r"rewards\[1\]\[1\] is 'x'"),
        (lambda: RestlessBandit(P, R, 40), r"budget_fraction must be a number in \[0, 1\]"),
        (lambda: RestlessBandit(P, R, 0.4, "equal"), "at_most, exactly"),
        (lambda: RestlessBandit(P[None], R[None], 0.4), "set population"),
        (lambda: RestlessBandit([P, P], [R, R], 0.4, population="types", fractions=[0.5, 0.4]), "fractions sums"),
        (lambda: WeaklyCoupledMDP(P, R, changed(COSTS, (0, 1, 1), -1), [0.4]), r"costs\[0\]\[1\]\[1\] is -1"),
        (lambda: WeaklyCoupledMDP(P, R, changed(COSTS, (0, 2, 0), 1), [0.4]), "Action 0 must be free"),
        (lambda: WeaklyCoupledMDP(P, R, COSTS, [0.4, 0.2]), r"\[K, S, A\] = \[2, 3, 2\]"),
        (lambda: bandit().replace(rewards=R.T), "looks transposed"),
        (lambda: bandit().replace(transitions=P / 2), "sums to 0.5"),
        (lambda: bandit(states=2).replace(transitions=bandit(1, 2).transitions.tolist()), "read in two ways"),
        (lambda: bandit(states=2).replace(rewards=BY_MOVE), "read in two ways.* Give axes"),
        (lambda: PAID_BY_MOVE.replace(transitions=MATRICES, axes="ass"), "give rewards too"),
        (lambda: bandit().replace(costs=COSTS), "has no costs. Change its budget_fraction or budget"),
        (lambda: COUPLED.replace(rewards=R, budget=3), "has no budget. Change its budgets_per_arm"),
        (lambda: COUPLED.replace(budget=3), "Change its budgets_per_arm"),
        (lambda: COUPLED.replace(budgets_per_arm=-1), "cannot be negative"),
        (lambda: RESTRICTED.replace(available=np.ones((3, 2)), rewards=R), "To make one available, give transitions"),
        (lambda: bandit(constraint="exactly").replace(rewards=RESTRICTED.rewards), "exactly cannot be kept"),
        (lambda: (short := rbjax.load("bernoulli-bandit")).replace(rewards=short.rewards, horizon=20), "horizon of 15"),
        (lambda: bandit().replace(draw_start="maybe"), "draw_start must be true or false"),
        (lambda: rbjax.load("flappy"), "flappy-bird, three-state"),
        (lambda: rbjax.load("flappy-bird", q=1), "k, m, p, alpha"),
        (lambda: rbjax.load("dirichlet", states=10**6), "to 5,000"),
        (lambda: rbjax.load("heterogeneous", arms=10**6, states=100), "limit is 200,000,000"),
        (lambda: RestlessBandit(np.broadcast_to(0.0, (10**5, 2, 10**5)), R, 0.4), "limit is 200,000,000"),
        (lambda: rbjax.simulate(bandit(), "id", 10**10), "to 2,000,000,000"),
        (lambda: rbjax.simulate(bandit(), "id", 10, step=5), "steps, burn_in"),
        (lambda: rbjax.simulate(bandit(), "id", 10, start=3), "from 0 to 2"),
    ],
)
def test_errors_name_the_place(make, message):
    with pytest.raises(rbjax.InputError, match=message):
        make()


@pytest.mark.parametrize("rounded", [lambda P: P.round(3), lambda P: P.astype("float32"), np.asfortranarray])
@pytest.mark.parametrize("states", [3, 30])
def test_rounding_is_normalised(rounded, states):
    clean = bandit(states=states)
    problem = RestlessBandit(rounded(clean.transitions), clean.rewards, 0.4)
    assert problem.P.sum(axis=-1) == pytest.approx(1, abs=1e-14)
    assert pytest.approx(clean.P, abs=2e-3) == problem.P


def test_the_budget_is_floored_with_a_tolerance():
    for alpha, arms, budget in [
        (0.29, 100, 29),
        (np.float32(0.29), 100, 29),
        (0.4, 101, 40),
        (0.58, 10**9, 58 * 10**7),
    ]:
        assert bandit(alpha=alpha).budgets(arms)[0] == budget


def test_from_matrices_and_private_copies():
    passive = P[:, 0].copy()
    problem = RestlessBandit.from_matrices(passive=passive, active=P[:, 1].tolist(), rewards=R, budget_fraction=0.4)
    passive[:] = 0
    assert problem.fingerprint == bandit().fingerprint != bandit(alpha=0.5).fingerprint


OTHER_P, OTHER_R = bandit(1).transitions, bandit(1).rewards
BANDIT = {"transitions": P, "rewards": R, "budget": 2, "horizon": 3, "start": [0, 2, 2, 1], "state_names": list("abc")}
TYPES = {"transitions": [P, OTHER_P], "rewards": R, "costs": [0, 2], "budgets_per_arm": 0.5, "population": "types"}
ALLOWED = {"available": changed(np.ones((3, 2)), (1, 1), 0)}


@pytest.mark.parametrize(
    ("keys", "changes"),
    [
        (BANDIT, {"rewards": [3, 1, 2]}),
        (BANDIT, {"transitions": OTHER_P.swapaxes(0, 1), "axes": "ass", "discount": 0.5}),
        (BANDIT, {"rewards": OTHER_R, "budget": 3, "start": "b", "draw_start": True}),
        (BANDIT, ALLOWED),
        (BANDIT | ALLOWED, {"rewards": OTHER_R}),
        (BANDIT | ALLOWED, {"transitions": OTHER_P}),
        (BANDIT | ALLOWED, {"transitions": P, "rewards": R, "available": np.ones((3, 2))}),
        (TYPES, {"fractions": [0.2, 0.8]}),
        (TYPES, {"costs": [[0, 1], [0, 3]], "budgets_per_arm": [0.3, 0.4]}),
    ],
)
def test_replacing_arrays_gives_what_the_constructor_would(keys, changes):
    make = WeaklyCoupledMDP if "costs" in keys else RestlessBandit
    problem, expected = make(**keys, name="mine"), make(**keys | changes)
    before, replaced = problem.fingerprint, problem.replace(**changes)
    assert replaced.fingerprint == expected.fingerprint != before == make(**keys).fingerprint
    assert replaced.name == "mine" and np.array_equal(replaced.state_names, expected.state_names)
