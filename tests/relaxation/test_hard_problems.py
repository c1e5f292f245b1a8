"""The LPs of seeded tiny problems, in odd units and with harsh penalties, against SciPy's answers in plain units."""

import numpy as np
import pytest

import rbjax
from rbjax.relaxation.lookahead import Lookahead
from tests.relaxation.hard_problems import best_value, case
from tests.support import long

OBJECTIVES = {"long run": {}, "horizon": {"horizon": 12}, "discount": {"discount": 0.3}}


def assert_plans_are_best_in_any_order(seed):
    rng = np.random.default_rng([seed, 1])
    (problem, plain, *_), steps = case(seed, **[{}, {"discount": 0.2}][seed % 2]), int(rng.choice([2, 6, 10]))
    places = problem.types * problem.states
    shares = np.array([rng.multinomial(arms, rng.dirichlet(np.ones(places))) / arms for arms in [2, 10, 10**9] * 4])
    parameters = np.c_[shares, np.tile(problem.budgets_per_arm, (len(shares), 1))]
    forwards, backwards = (Lookahead(problem, steps, np.zeros(problem.P.shape[:2])) for _ in range(2))
    plans = forwards.first_steps(parameters)
    np.testing.assert_allclose(backwards.first_steps(parameters[::-1])[::-1], plans, rtol=0, atol=1e-12)
    np.testing.assert_allclose(plans.reshape(len(plans), places, -1).sum(axis=-1), shares, rtol=0, atol=1e-12)
    assert plans.min() > -1e-12
    assert not plans[:, np.isinf(problem.rewards).ravel()].any()
    excess = plans @ plain.c.reshape(len(plain.c), -1).T - plain.budgets_per_arm
    assert (np.abs(excess) if problem.spends_exactly else excess).max() < 1e-12
    best, reached = (best_value(plain, shares[-1], steps, first) for first in (None, plans[-1]))
    if is_compared := best is not None and reached is not None:
        assert reached > best - 1e-6 * (1 + abs(best))
    return is_compared


def assert_bound_is_right(seed, objective):
    problem, plain, unit, _ = case(seed, **objective)
    solution = rbjax.relax(problem)
    assert not solution.single_arm_policy[..., np.isinf(problem.rewards)].any()
    start = np.eye(problem.states)[0] if problem.start == 0 else np.full(problem.states, 1 / problem.states)
    best = best_value(plain, np.outer(problem.fractions, start).ravel(), problem.is_timed and problem.steps)
    if best is not None:
        assert solution.upper_bound / unit == pytest.approx(best, rel=2e-6, abs=2e-7)
    return best is not None


@pytest.mark.parametrize("seeds", [range(40), long(range(40, 200))])
def test_plans_are_best_and_do_not_depend_on_those_before(seeds):
    assert np.mean([assert_plans_are_best_in_any_order(seed) for seed in seeds]) > 0.6


@pytest.mark.parametrize("seeds", [range(25), long(range(25, 100))])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_bounds_are_right_in_any_units_and_with_any_penalties(objective, seeds):
    assert np.mean([assert_bound_is_right(seed, OBJECTIVES[objective]) for seed in seeds]) > 0.6


@pytest.mark.parametrize("seed", [1068, 1116])
def test_an_unavailable_action_does_not_stand_in_for_a_penalty(seed):
    problem = case(seed).problem
    assert problem.available is not None and problem.r[..., 0].min() < -1e6 * problem.reward_size
    assert_bound_is_right(seed, {})
