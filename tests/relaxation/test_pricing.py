"""The LP over time for many distinct arms: Newton's Hessian, and bounds against SciPy's."""

import numpy as np
import pytest

import rbjax
from rbjax.relaxation import timed
from rbjax.relaxation.solution import started
from rbjax.relaxation.timed import curvature, pricing
from rbjax.relaxation.timed.passes import Passes
from tests.relaxation.hard_problems import best_value, transitions
from tests.support import long


def individuals(seed, count, states=3, **objective):
    random = np.random.default_rng(seed)
    shape, keys = (count, states, 2 + seed % 2), {"population": "individuals", "axes": "sas", "start": 0, **objective}
    moves, rewards = transitions(random, shape), random.random(shape)
    if seed % 2:
        return rbjax.WeaklyCoupledMDP(moves, rewards, random.random((2, *shape)) * [0, 1, 1], [0.1, 0.25], **keys)
    return rbjax.RestlessBandit(moves, rewards, 0.25, ["at_most", "exactly"][seed // 2 % 2], **keys)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(("seed", "count", "discount"), [(0, 4, None), (1, 3, 0.9), (2, 1, 0.8)])
def test_the_band_is_how_the_spending_answers_to_the_prices(seed, count, discount, is_sparse, monkeypatch):
    monkeypatch.setattr(curvature, "_SPARSE", 2 * is_sparse)
    problem = started(individuals(seed, count, horizon=40, discount=discount), count).problem
    dual, prices = pricing._SmoothDual(Passes(problem), 0.3), np.full((40, len(problem.c)), 0.2)
    roots, point = np.sqrt(problem.weights).repeat(len(problem.c)), dual.at(prices)

    def use(change):
        moved = dual.at(prices + change.reshape(prices.shape))
        return -(moved.excess + moved.slack).ravel()

    slopes = np.array([(use(-change) - use(change)) / 2e-6 for change in 1e-6 * np.eye(prices.size)])
    truth, band = slopes * roots / roots[:, None], curvature.hessian_band(dual.passes, point.policy, point.shares)
    found = sum(np.diag(each[: prices.size - lag], -lag) for lag, each in enumerate(band)) / dual.temperature
    np.testing.assert_allclose(found, np.tril(truth), rtol=0, atol=2e-3 * truth.max())


@pytest.mark.parametrize("seed", range(6))
def test_prices_alone_give_the_bound(seed, monkeypatch):
    problem = individuals(seed, 8, horizon=12, discount=[None, 0.8][seed % 3 == 0])
    monkeypatch.setattr(timed, "_SIMPLEX_ENTRIES", 0)
    monkeypatch.setattr(timed, "_INTERIOR_ENTRIES", 0)
    best = best_value(problem, np.tile(np.eye(3)[0] / 8, 8), 12)
    assert rbjax.relax(problem).upper_bound == pytest.approx(best, rel=1e-6)


def awkward(seed):
    """Many individuals, with ties, penalties, unavailable actions, odd units and extreme budgets."""
    random = np.random.default_rng([7, seed])
    is_bandit = random.random() < 0.7
    exactly = bool(is_bandit and random.random() < 0.4)
    shape = (int(random.choice([40, 110, 160])), int(random.integers(2, 6)), 2 if is_bandit else 3)
    moves, rewards = transitions(random, shape), random.random(shape)
    if random.random() < 0.3:
        rewards = np.round(2 * rewards)
    if random.random() < 0.25:
        rewards[tuple(random.integers(shape))] = -(10.0 ** random.integers(3, 12))
    if not exactly and random.random() < 0.3:
        rewards[..., 1:][random.random(rewards[..., 1:].shape) < 0.3] = -np.inf
    rewards, chances = rewards * 10.0 ** random.choice([-6, 0, 0, 6]), np.count_nonzero(moves)
    keys = {"population": "individuals", "axes": "sas", "start": [0, "uniform"][seed % 2]}
    keys |= {"discount": 0.8} if random.random() < 0.3 else {"horizon": min(int(2e5 // chances) + 5, 140)}
    if is_bandit:
        share = random.choice([0, 0.02, 0.2, 0.5, 0.9, 1], p=[0.05, 0.2, 0.3, 0.2, 0.2, 0.05])
        return rbjax.RestlessBandit(moves, rewards, share, ["at_most", "exactly"][exactly], **keys)
    costs = random.random((2, *shape)) * (np.arange(3) > 0)
    return rbjax.WeaklyCoupledMDP(moves, rewards, costs, random.choice([0.02, 0.1, 0.25, 3], 2), **keys)


@pytest.mark.parametrize("seed", [4, 24, 30, long(3)])
def test_awkward_problems_are_solved_to_six_digits(seed):
    """The last of the quick ones has a penalty that makes the first temperatures far too hot."""
    solution = rbjax.relax(awkward(seed))
    assert solution.duality_gap <= 1e-6 * abs(solution.upper_bound)


@pytest.mark.long
def test_arms_that_are_seen_only_when_active_are_solved_by_their_prices():
    """They forget slowly and tie often, so Newton's method needs every switch near the end."""
    random, chances = np.random.default_rng(3), []
    while len(chances) < 150:
        bad, good, bad_if_active, good_if_active = drawn = random.random(4)
        chances += [drawn] * bool(bad < good < good_if_active and bad < bad_if_active < good_if_active)
    bad, good, *seen = np.transpose(chances)
    beliefs, states = [np.transpose(seen)], np.arange(20)
    while len(beliefs) < 10:
        beliefs.append(bad[:, None] + beliefs[-1] * (good - bad)[:, None])
    beliefs, moves = np.stack(beliefs, axis=-1).reshape(150, 20), np.zeros((150, 20, 2, 20))
    moves[:, states, 0, states + (states % 10 < 9)], moves[..., 1, 0], moves[..., 1, 10] = 1, 1 - beliefs, beliefs
    keys = {"budget": 50, "population": "individuals", "horizon": 120, "start": 10}
    solution = rbjax.relax(rbjax.RestlessBandit(moves, np.stack([beliefs] * 2, axis=-1), **keys))
    assert solution.duality_gap < 3e-7 * solution.upper_bound and solution.budget_use.max() < 1 / 3 + 1e-7
