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
