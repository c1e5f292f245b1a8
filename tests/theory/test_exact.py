"""Exact values by sweeps over teams of arms, against known values and against the whole table."""

import math

import numpy as np
import pytest

import rbjax
from rbjax.sampling.enumeration import compositions, ranks
from rbjax.theory.exact import gains
from tests import timed_oracles as oracles
from tests.faults.problems import two_clusters
from tests.support import bandit, long, mixed_bandit

THREE_STATE = rbjax.load("three-state")
PROBLEMS = {
    "exactly": (THREE_STATE, 9),
    "at most": (bandit(2, 4), 6),
    "types": (mixed_bandit("types", fractions=[0.5, 0.45, 0.05]), 6),  # The last has no arms.
    "individuals": (mixed_bandit("individuals"), 3),
    "coupled": (rbjax.instances.typed(2, 3, 3, 2, budget=0.25), 4),
}


@pytest.mark.parametrize(("arms", "slack"), [(25, 0.02033), (40, 0.01788), long(100, 0.01476)])
def test_the_optimum_of_three_state_has_its_known_slack(arms, slack):
    found = rbjax.relax(THREE_STATE).upper_bound - rbjax.exact_optimum(THREE_STATE, arms)
    assert math.sqrt(arms) * found == pytest.approx(slack, abs=1e-5)


@pytest.mark.parametrize("name", PROBLEMS)
def test_sweeps_agree_with_the_table(name, monkeypatch):
    (problem, arms), found = PROBLEMS[name], []

    def both_ways(problem, solver, max_work):
        found.append((*gains._by_sweeps(problem, solver, 1000), solver.from_table()))
        return found[-1][-1]

    monkeypatch.setattr(gains, "gain", both_ways)
    best = rbjax.exact_optimum(problem, arms)
    assert rbjax.exact_reward(problem, "random_tiebreak", arms) <= best
    assert len(found) == 2
    for by_sweeps, error, from_table in found:
        assert abs(by_sweeps - from_table) <= error <= 1e-9


def test_nine_individuals_are_within_reach():
    """With a budget for all of them, each does what is best for it alone."""
    arms = [bandit(seed, 2, alpha=1) for seed in range(9)]
    arrays = ([getattr(arm, name) for arm in arms] for name in ("transitions", "rewards"))
    problem = rbjax.RestlessBandit(*arrays, 1.0, population="individuals", axes="sas")
    alone = np.mean([rbjax.relax(arm).upper_bound for arm in arms])
    assert rbjax.exact_optimum(problem, 9) == pytest.approx(alone, abs=1e-8)


def test_unequal_types_over_time_match_brute_force():
    problem = mixed_bandit("types", fractions=[0.5, 0.0, 0.5], horizon=3, discount=0.8, start=1)
    assert rbjax.exact_optimum(problem, 4) == pytest.approx(oracles.optimum(problem, [0, 0, 2, 2], {(1,) * 4: 1.0}))


def test_a_slow_chain_is_solved_from_its_table():
    problem = two_clusters(1e-5, 3e-5).replace(budget_fraction=1)
    assert rbjax.exact_optimum(problem, 6) == pytest.approx(rbjax.relax(problem).upper_bound, abs=1e-6)


def test_ranks_follow_the_order_of_compositions():
    for total, parts in [(0, 3), (5, 1), (7, 4)]:
        assert ranks(compositions(total, parts)).tolist() == list(range(len(compositions(total, parts))))
    first, second = compositions(2, 3)[:, None], compositions(3, 3)
    assert np.array_equal(compositions(5, 3)[ranks(first, second)], first + second)


@pytest.mark.parametrize(
    ("problem", "arms"),
    [(THREE_STATE, 400), (rbjax.instances.heterogeneous(), 1000), (THREE_STATE.replace(horizon=9000, start=0), 200)],
)
def test_what_is_too_large_is_refused_before_any_table_is_made(problem, arms, monkeypatch):
    monkeypatch.setattr("rbjax.theory.exact.optimum.started", None)
    with pytest.raises(rbjax.InputError, match="past the limit"):
        rbjax.exact_optimum(problem, arms)
