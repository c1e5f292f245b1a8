import itertools

import numpy as np
import pytest

import rbjax
from rbjax import indices
from tests import slow
from tests.support import assert_near

with np.errstate():  # The package sets NumPy to raise on import.
    import markovianbandit


def random_arm(rng, kind):
    states = int(rng.integers(3, 9))
    P = rng.exponential(size=(states, 2, states))
    if kind == "banded":
        P *= (abs(np.subtract.outer(*[np.arange(states)] * 2)) <= 1)[:, None]
    elif kind == "sparse":
        P *= (rng.random(P.shape) < 0.3) | np.roll(np.eye(states, dtype=bool), 1, axis=1)[:, None]
    return P / P.sum(axis=-1, keepdims=True), rng.random((states, 2))


def advantage(P, r, price, discount):
    return np.diff(slow.value_iteration(P, r - [0, price], discount)[1])[:, 0]


@pytest.mark.long
def test_agrees_with_markovianbandit_on_a_thousand_arms():
    rng, broken = np.random.default_rng(0), 0
    for number in range(1000):
        (P, r), discount = random_arm(rng, ("dense", "sparse", "banded")[number % 3]), (1, 0.95)[number % 2]
        peer = markovianbandit.restless_bandit_from_P0P1_R0R1(P[:, 0], P[:, 1], r[:, 0], r[:, 1])
        theirs, ours = peer.whittle_indices(discount=discount), indices.whittle(P, r, discount)
        assert ours.indexable == bool(peer.is_indexable(discount=discount)), number
        broken += not ours.indexable
        if ours.indexable:
            assert ours.values == pytest.approx(theirs, rel=1e-6, abs=1e-8), number
    assert broken > 5


@pytest.mark.parametrize("seed", range(5))
def test_each_index_is_the_price_at_which_acting_stops_paying(seed):
    P, r = random_arm(np.random.default_rng(seed), "dense")
    for state, price in enumerate(indices.whittle(P, r.round(1), 0.8).values):
        assert advantage(P, r.round(1), price, 0.8)[state] == pytest.approx(0, abs=1e-9)


@pytest.mark.long
def test_the_breaking_state_does_turn_back():
    rng = np.random.default_rng(1)
    arms = (random_arm(rng, "banded") for _ in range(3000))
    P, r, result = next((P, r, found) for P, r in arms if not (found := indices.whittle(P, r, 0.9)).indexable)
    active = [advantage(P, r, price, 0.9)[result.breaking_state] > 0 for price in np.linspace(-2, 2, 800)]
    assert (False, True) in itertools.pairwise(active)
    assert f"state {result.breaking_state}" in result.message


def test_known_values():
    three = rbjax.load("three-state")
    known = [0.374016, 0.181994, -0.021157]
    assert indices.whittle(three.transitions, three.rewards).values == pytest.approx(known, abs=1e-6)
    assert indices.whittle(three.transitions, 1e9 * three.rewards).values == pytest.approx(
        np.multiply(known, 1e9), abs=1e3
    )
    assert indices.whittle(three.transitions, 0 * three.rewards).values.tolist() == [0, 0, 0]
    ages, age = np.arange(1, 11), rbjax.instances.age_of_information(80, 0.7)
    closed_form = 0.7 * ages * (ages + 1.3 / 0.7) / 2
    assert indices.whittle(age.transitions, age.rewards).values[:10] == pytest.approx(closed_form)
    circulant = np.stack([(np.eye(4) + np.roll(np.eye(4), way, axis=1)) / 2 for way in (-1, 1)], axis=1)
    assert indices.whittle(circulant, np.outer([-1, 0, 0, 1], [1, 1])).values == pytest.approx([-0.5, 0.5, 1, -1])


def test_gittins_chain_from_the_tests_of_gittinsindices_jl():
    chain = [[0.1, 0, 0.8, 0.1], [0.5, 0, 0.1, 0.4], [0.2, 0.6, 0, 0.2], [0, 0.8, 0, 0.2]]
    assert indices.gittins(chain, [16, 19, 30, 4], 0.75).values == pytest.approx([21.25, 20.37196, 30, 13.23642])


@pytest.mark.parametrize("name", ["conveyor-belt", "no-sync-8", "no-sync-12"])
def test_multichain_arms_give_the_limit_or_a_message(name):
    problem = rbjax.load(name)
    limit, near = (indices.whittle(problem.transitions, problem.rewards, each) for each in (1, 1 - 1e-7))
    assert limit.indexable == near.indexable
    finite = np.isfinite(limit.values)
    assert finite.all() or limit.message
    assert limit.values[finite] == pytest.approx(near.values[finite], abs=1e-4)


def test_a_batch_equals_its_arms():
    base = rbjax.instances.heterogeneous(6, 12, 2)
    batch = indices.whittle(base.P.reshape(2, 3, 12, 2, 12), base.r.reshape(2, 3, 12, 2), 0.9)
    alone = [indices.whittle(P, r, 0.9).values for P, r in zip(base.P, base.r, strict=True)]
    assert batch.values.reshape(6, 12) == pytest.approx(np.array(alone))


def test_the_neutral_state_scores_the_price():
    problem = rbjax.load("three-state")
    assert indices.lp(problem).values[1] == pytest.approx(rbjax.relax(problem).prices[0])


def test_gittins_rule_is_optimal_in_the_product_mdp_and_in_simulation():
    rng, discount = np.random.default_rng(3), 0.85
    P, r = rng.dirichlet([0.3] * 3, (3, 3)), rng.random((3, 3))
    joint = np.array(list(itertools.product(range(3), repeat=3)))
    moves = np.stack([np.kron(np.kron(np.eye(3**i), P[i]), np.eye(3 ** (2 - i))) for i in range(3)], axis=1)
    rewards, everywhere = r[np.arange(3), joint], np.arange(27)

    def value(scores):
        pulled = scores[np.arange(3), joint].argmax(axis=1)
        return np.linalg.solve(np.eye(27) - discount * moves[everywhere, pulled], rewards[everywhere, pulled])

    best = slow.value_iteration(moves, rewards, discount)[0]
    assert value(indices.gittins(P, r, discount).values) == pytest.approx(best)
    worst = (best - value(r)).argmax()
    result = rbjax.simulate_rested(P, r, discount, joint[worst])
    assert_near(result.gittins, best[worst])
    assert_near(result.myopic, value(r)[worst])
    assert_near(result.difference, (best - value(r))[worst])
