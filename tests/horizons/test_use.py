"""Horizons and discounts in files, studies, traces, agents and commands, and what they refuse."""

import json
import math

import jax
import numpy as np
import pytest

import rbjax
from rbjax import cli
from tests.support import NO_LOSS_SEEN, SIGMAS, assert_near, bandit, tolerating

pytestmark = tolerating(NO_LOSS_SEEN)
PROBLEM = bandit(7, alpha=0.5).replace(horizon=4, discount=0.9, start=[0.45, 0.3, 0.25])


@pytest.mark.parametrize("start", [1, "uniform", [0.5, 0.5, 0.0], [0, 2, 2, 1]])
@pytest.mark.parametrize("ending", ["json", "npz"])
def test_a_file_keeps_the_objective_and_the_start(start, ending, tmp_path):
    rbjax.save(problem := PROBLEM.replace(start=start), tmp_path / f"p.{ending}")
    assert rbjax.load(tmp_path / f"p.{ending}").fingerprint == problem.fingerprint != PROBLEM.fingerprint


def test_the_option_overrides_the_problems_start_and_each_can_be_taken_away():
    assert rbjax.exact_reward(PROBLEM, "myopic", 4, start=2) == rbjax.exact_reward(
        PROBLEM.replace(start=2), "myopic", 4
    )
    long_run = PROBLEM.replace(horizon=math.inf, discount=1)
    assert rbjax.relax(long_run).upper_bound == rbjax.relax(bandit(7, alpha=0.5)).upper_bound


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rbjax.simulate(bandit(), horizon=5), "depends on where the arms start. Give start"),
        (lambda: rbjax.simulate(PROBLEM, steps=9), "Leave out steps and burn_in"),
        (lambda: bandit().replace(horizon=10**5), "at most 10,000 steps. Shorten it"),
        (lambda: bandit().replace(discount=0.9999), "Use a discount of at most 0.9972"),
        (lambda: rbjax.load("heterogeneous", horizon=5000), "at most 1,250 steps.*fewer kinds"),
        (lambda: bandit().replace(discount=0), r"discount must be a number in \(0, 1\]"),
        (lambda: rbjax.simulate(rbjax.load("bernoulli-bandit"), horizon=20), "was built for a horizon of 15"),
        (lambda: rbjax.trace(PROBLEM, steps=9), "only 4 count"),
        (lambda: rbjax.limit(PROBLEM), "only for the long-run average"),
        (lambda: rbjax.tune(PROBLEM), "only for the long-run average"),
        *[
            (lambda name=name: rbjax.simulate(PROBLEM, name), "has a horizon. Use id, lp_index or lp_update")
            for name in ("ftva", "set_expansion", "set_expansion_lp_index", "set_optimization", "two_set", "diffusion")
        ],
    ],
)
def test_refusals(call, message):
    with pytest.raises(rbjax.InputError, match=message):
        call()


@pytest.mark.long
def test_the_hybrid_engine_agrees_where_the_bulk_is_most_of_the_arms():
    fast, slow = (rbjax.simulate(PROBLEM, "id", 3001, engine=each, replications=2048) for each in ("hybrid", "per_arm"))
    assert_near(fast.gap, slow.gap)
    assert fast.gap.mean > 10 * fast.gap.se


@pytest.mark.long
def test_reduced_costs_measure_a_gap_of_order_one_over_n():
    result = rbjax.simulate(rbjax.load("bernoulli-bandit"), "lp_index", 1.5e8, replications=1024)
    assert result.reward.se < result.plain_reward.se / 100 and result.convergence == "not_applicable"


def test_a_study_resumes_and_reopens(tmp_path, capsys):
    rbjax.save(PROBLEM.in_the_long_run(), tmp_path / "p.json")
    (tmp_path / "s.toml").write_text(
        'problems = ["p.json"]\npolicies = ["id", "whittle"]\narms = [4]\nhorizon = 4\nstart = 1'
    )
    for replications in (2048, 4096):
        arguments = f"study {tmp_path}/s.toml --discount 0.9 --replications {replications} --out {tmp_path}/o --json"
        assert cli.run(arguments.split()) == 0
        rows = json.loads(capsys.readouterr().out)["rows"]
    unbroken = rbjax.simulate(PROBLEM, "id", 4, start=1, replications=4096)
    assert (
        rows[0]["reward_by_step"]
        == unbroken.reward_by_step.tolist()
        == rbjax.load_study(tmp_path / "o").rows[0]["reward_by_step"]
    )
    assert (tmp_path / "o" / "steps.png").exists()


@pytest.mark.long
@pytest.mark.parametrize(
    ("problem", "policy", "engine"),
    [
        (PROBLEM, "id", "hybrid"),
        (PROBLEM, "id", "per_arm"),
        (PROBLEM, "whittle", "per_arm"),
        (PROBLEM, "whittle", "counts"),
        (bandit(7), "id", "hybrid"),
    ],
)
def test_a_trace_over_replications_has_the_means_of_single_ones(problem, policy, engine):
    many = rbjax.trace(problem, policy, 4, steps=4, replications=4096, engine=engine)
    singles = [rbjax.trace(problem, policy, 4, steps=4, seed=seed) for seed in range(1, 101)]
    for name in ("reward", "budget_use", "histogram"):
        values, band = np.array([getattr(each, name) for each in singles]), getattr(many, f"{name}_band")
        assert (
            abs(getattr(many, name) - values.mean(axis=0)) <= SIGMAS * band.se * (1 + 4096 / 100) ** 0.5 + 1e-12
        ).all()
        assert ((band.low <= values + 1e-12) & (values - 1e-12 <= band.high)).mean() > 0.85


def test_an_environment_deals_the_start_and_an_agent_stops_at_the_horizon():
    states = np.array(jax.vmap(rbjax.Environment(PROBLEM, 4).reset)(jax.random.split(jax.random.key(0), 400)).states)
    assert np.unique(np.sort(states), axis=0).tolist() == [[0, 0, 1, 2], [0, 1, 1, 2]]
    assert len(np.unique(states[(states == 0).sum(axis=1) == 2], axis=0)) == 12
    agent = rbjax.Agent(PROBLEM, "lp_update", 4)
    assert all(agent.act(states[step]).sum() <= 2 for step in range(4))
    with pytest.raises(rbjax.InputError, match="All 4 steps"):
        agent.act(states[0])


def test_the_commands_that_do_not_simulate(capsys):
    assert cli.run(["analyze", "three-state", "--horizon", "3", "--start", "0.5,0.5,0", "--arms", "10"]) == 0
    assert cli.run(["index", "circulant", "--kind", "lp"]) == 0
    printed = capsys.readouterr().out
    assert "by step, [" in printed and "by step and state" in printed


def test_widening_in_the_middle_of_a_horizon_is_exact(monkeypatch):
    monkeypatch.setattr("rbjax.engines.hybrid.sizes.MARGIN", -3)
    narrow, plain = (
        rbjax.simulate(PROBLEM, "id", 40, engine=each, replications=4096) for each in ("hybrid", "per_arm")
    )
    assert_near(narrow.gap, plain.gap)
