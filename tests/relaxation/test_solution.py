import numpy as np
import pytest
from scipy import optimize

import rbjax
from rbjax.relaxation.certificate import certify
from rbjax.relaxation.components import end_components
from rbjax.relaxation.decomposition import solve_decomposed
from rbjax.relaxation.programs import solve_direct
from tests.support import bandit


@pytest.mark.parametrize(
    ("name", "bound"),
    [
        ("flappy-bird", 0.08),
        ("three-state", 0.1238002),
        ("conveyor-belt", 0.0129167),
        ("no-sync-8", 1),
        ("no-sync-12", 1),
    ],
)
def test_published_bounds(name, bound):
    assert rbjax.relax(rbjax.load(name)).upper_bound == pytest.approx(bound, abs=1e-7)


def test_flappy_bird_acts_only_where_it_gains():
    for problem, hard in ((rbjax.load("flappy-bird"), 4), (rbjax.load("flappy-bird", k=3, m=7, alpha=0.9), 3)):
        solution = rbjax.relax(problem)
        assert solution.upper_bound == pytest.approx(2 / problem.states)
        assert solution.single_arm_policy[:, 1] == pytest.approx(1.0 * (np.arange(problem.states) < hard), abs=1e-9)


def test_rates_of_one_in_a_billion():
    chain = [[1 - 1e-9, 1e-9], [3e-9, 1 - 3e-9]]
    problem = rbjax.RestlessBandit(np.stack([chain, chain], axis=1), [[0, 0], [1, 1]], 0.5, axes="sas")
    assert rbjax.relax(problem).upper_bound == pytest.approx(0.25, rel=1e-9)


def test_both_rules_for_unvisited_states():
    problem = rbjax.load("no-sync-8")
    assert rbjax.relax(problem).single_arm_policy[:4, 1].tolist() == [1] * 4
    assert rbjax.relax(problem, unvisited="uniform").single_arm_policy[:4, 1].tolist() == [0.5] * 4


@pytest.mark.parametrize("seed", range(10))
def test_bound_and_price_against_a_plain_lp(seed):
    problem = bandit(seed, 6, concentration=0.3, constraint="exactly")
    flow = problem.transitions.reshape(12, 6).T - np.repeat(np.eye(6), 2, axis=1)
    plain = optimize.linprog(-problem.rewards.ravel(), A_eq=[*flow, [1] * 12, [0, 1] * 6], b_eq=[0] * 6 + [1, 0.4])
    solution = rbjax.relax(problem)
    assert solution.upper_bound == pytest.approx(-plain.fun, abs=1e-7)
    assert solution.prices[0] == pytest.approx(-plain.eqlin.marginals[-1], abs=1e-5)


def coupled(kind, seed):
    rng, base = np.random.default_rng(seed), rbjax.instances.heterogeneous(25, 5, 3, 3, seed=seed)
    P, r, c = base.P, base.r, base.c
    if kind != "dense":
        P = np.where(np.sort(P, axis=-1)[..., -rng.integers(1, 3), None] <= P, P, 0)
        P = P / P.sum(axis=-1, keepdims=True)
    if kind == "degenerate":
        P, r, c = P[[0, 1] * 12 + [2]], r[[0, 1] * 12 + [2]].round(), c[[0, 0, 1]].round()
    if kind == "exactly":
        return rbjax.RestlessBandit(P[:, :, :2], r[..., :2], 0.7, "exactly", population="individuals")
    return rbjax.WeaklyCoupledMDP(P, r, c, rng.choice([0, 0.1, 0.2, 0.3, 2], 3), population="individuals")


@pytest.mark.parametrize("kind", ["dense", "sparse", "degenerate", "exactly"])
@pytest.mark.parametrize("seed", range(6))
def test_decomposed_equals_direct(kind, seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr("rbjax.relaxation.decomposition._SAMPLED_FROM", 20)
    problem = coupled(kind, seed)
    direct, decomposed = (
        certify(problem, problem, end_components(problem.P).staying, *solve(problem))
        for solve in (solve_direct, solve_decomposed)
    )
    assert decomposed.value == pytest.approx(direct.value, abs=1e-7)
    assert decomposed.duality_gap < 1e-7
    assert (decomposed.budget_use <= problem.budgets_per_arm + 1e-9).all()
    assert np.einsum("msa,msat->mt", decomposed.y, problem.P) == pytest.approx(decomposed.y.sum(axis=-1), abs=1e-9)
