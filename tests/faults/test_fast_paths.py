"""A fast path must serve every case that it takes, and take no case that it cannot serve."""

import jax.numpy as jnp
import pytest

import rbjax
from rbjax.policies import ID
from rbjax.policies.id import IdRule
from tests.support import NO_LOSS_SEEN, UNSETTLED, bandit, tolerating


@tolerating(NO_LOSS_SEEN, *UNSETTLED)
def test_a_subclass_of_a_built_in_rule_runs_its_own_code():
    class Idle(IdRule):
        def act(self, memory, states, step):
            return jnp.zeros_like(states), memory

    rule = ID().build(bandit(1, constraint="at_most"))
    idle = Idle(rule.policy, rule.table, shuffle=False)
    options = {"steps": 4, "burn_in": 0, "start": 0, "replications": 4}
    assert rbjax.simulate(bandit(1, constraint="at_most"), idle, 5, **options).budget_use[0].mean == 0


@pytest.mark.long
def test_a_tail_that_holds_every_arm_takes_long_calls():
    problem = rbjax.load("three-state")
    traced = rbjax.trace(problem, "id", 20, steps=400, frames=2, replications=2048, engine="hybrid")
    assert traced.budget_use == pytest.approx(0.4)
