"""The LP over time for many distinct arms: Newton's Hessian, and bounds against SciPy's."""

import numpy as np
import pytest

import rbjax
from rbjax.relaxation import timed
from rbjax.relaxation.solution import started
from rbjax.relaxation.timed import curvature, pricing
from rbjax.relaxation.timed.passes import Passes
from tests.relaxation.hard_problems import best_value, transitions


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


@pytest.mark.parametrize("penalty", [3e4, 1e5, 5e5])
def test_a_mild_penalty_does_not_end_the_cooling(penalty):
    """With budgets to spare, each arm does what is best for it alone."""
    problem = individuals(1, 120, horizon=10)
    rewards = np.array(problem.r)
    rewards[0, 1, 1], values = -penalty, np.zeros((120, 3))
    for _ in range(10):
        values = (rewards + np.einsum("msat,mt->msa", problem.P, values)).max(axis=-1)
    found = rbjax.relax(problem.replace(rewards=rewards, budgets_per_arm=[3, 3]))
    assert found.upper_bound == pytest.approx(values[:, 0].mean(), rel=1e-6)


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
