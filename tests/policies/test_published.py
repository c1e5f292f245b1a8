"""Reward over bound at N = 100, with two standard errors, from the figures of Hong et al. (arXiv 2402.05689)."""

import pytest

import rbjax
from tests.support import assert_near

MATCHED = [
    ("three-state", "id", 0.96201, 0.00046),
    ("conveyor-belt", "id", 0.90895, 0.00782),
    ("no-sync-8", "id", 0.84273, 0.00183),
    ("three-state", "lp_index", 0.9324, 0.00112),
    ("three-state", "ftva", 0.95553, 0.00057),
    ("conveyor-belt", "ftva", 0.87693, 0.00777),
]
LOWER_LIMITS = [("three-state", 0.96166), ("conveyor-belt", 0.80587), ("no-sync-8", 0.81817), ("no-sync-12", 0.61144)]


def as_in_the_paper(name, policy):
    options = {"start": "uniform", "burn_in": 0, "steps": 20_000, "unvisited": "uniform", "engine": "per_arm"}
    return rbjax.simulate(rbjax.load(name), policy, 100, replications=8, **options)


@pytest.mark.parametrize(("name", "policy", "ratio", "error"), MATCHED)
def test_matches_the_paper(name, policy, ratio, error):
    result = as_in_the_paper(name, policy)
    assert_near(result.reward, ratio * result.upper_bound, error / 2 * result.upper_bound)


@pytest.mark.parametrize(("name", "ratio"), LOWER_LIMITS)
def test_set_expansion_does_about_as_well_as_in_the_paper(name, ratio):
    assert as_in_the_paper(name, "set_expansion").ratio >= ratio - 0.01
