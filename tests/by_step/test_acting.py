"""Agents, environments and `rbjax act` when the data change by step, and the end of a horizon."""

import csv

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax import cli
from rbjax.estimation.estimates import estimate
from tests.by_step.models import model, problem_of
from tests.support import assert_near, bandit

BUDGETS = [3, 0, 1, 2]
PROBLEM = problem_of(model(0, constraint="exactly", discount=0.9)).replace(budget_by_step=BUDGETS)


class FillsTheBudget(rbjax.policies.Controller):
    def act(self, memory, states, step):
        return jnp.arange(step.width) < step.budget, memory


class FillsItOnCounts(rbjax.policies.CountController):
    def allocate(self, memory, counts, step):
        active = jnp.diff(jnp.minimum(jnp.cumsum(counts), step.budget), prepend=0)
        return jnp.stack([counts - active, active], axis=-1), memory


@pytest.mark.parametrize("policy", ["lp_index", "myopic", FillsTheBudget(), FillsItOnCounts()])
def test_an_agent_spends_each_steps_budget(policy):
    agent = rbjax.Agent(PROBLEM, policy, 5)
    assert [agent.act([0, 1, 2, 0, 1]).sum() for _ in BUDGETS] == BUDGETS


def test_an_actor_in_an_environment_earns_the_exact_reward():
    environment, actor = rbjax.Environment(PROBLEM, 5), rbjax.Actor(PROBLEM, "myopic", 5)

    def one_step(carried, _):
        actions, memory = actor.act(carried[1], environment, carried[0])
        state, rewards = environment.step(carried[0], actions)
        return (state, memory), (rewards.mean(), environment.feasible(carried[0], actions), environment.done(state))

    def episode(key):
        state = environment.reset(key)
        return jax.lax.scan(one_step, (state, actor.init(environment, state)), length=6)[1]

    rewards, feasible, done = map(np.asarray, jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 8192)))
    assert_near(estimate(rewards[:, :4].astype(float) @ PROBLEM.weights), rbjax.exact_reward(PROBLEM, "myopic", 5))
    assert feasible[:, :4].all() and np.isnan(rewards[:, 4:]).all() and (done == (np.arange(6) >= 3)).all()


def test_an_environment_pays_the_terminal_reward_of_the_state_reached_and_then_stops():
    problem = bandit().replace(rewards=[0, 0, 0], terminal_rewards=[1, 2, 3], horizon=2, start=0)
    environment, rest = rbjax.Environment(problem, 50), np.zeros(50, int)
    state, rewards = environment.step(environment.reset(jax.random.key(0)), rest)
    assert not rewards.any() and not environment.done(state)
    state, rewards = environment.step(state, rest)
    assert (rewards == state.states + 1).all() and environment.done(state)
    with pytest.raises(rbjax.InputError, match="All 2 steps of the horizon are over"):
        environment.step(state, rest)
    assert (jax.jit(environment.step)(state, rest)[0].states == state.states).all()


def test_an_environment_keeps_to_its_data_past_the_steps_that_count():
    problem = bandit().replace(rewards_by_step=np.arange(8)[:, None] * np.ones(3), discount=1e-3, start=0)
    environment, earned = rbjax.Environment(problem, 1), []
    state = environment.reset(jax.random.key(0))
    while not environment.done(state):
        state, rewards = jax.jit(environment.step)(state, jnp.zeros(1, int))
        earned.append(float(rewards[0]))
    assert problem.steps < 8 and earned == list(range(8))


def test_the_weekly_calls_keep_to_each_weeks_budget(tmp_path, capsys):
    rows = [f"p{arm},0.1,0.{arm + 3},0.6,0.9,bad" for arm in range(4)]
    (table := tmp_path / "patients.csv").write_text(
        "\n".join(["id,bad_passive,bad_active,good_passive,good_active,start", *rows])
    )
    command = ["act", str(table), "--set", "budget_by_step=3,0,1"]
    assert cli.run(command) == 2 and "changes by step" in capsys.readouterr().err
    for budget in (3, 0, 1):
        assert cli.run([*command, "--memory", str(tmp_path / "memory.json")]) == 0
        assert sum(row["action"] == "active" for row in csv.DictReader(capsys.readouterr().out.splitlines())) == budget
    assert cli.run([*command, "--memory", str(tmp_path / "memory.json")]) == 2
