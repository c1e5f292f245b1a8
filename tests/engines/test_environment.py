import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax.estimation.estimates import estimate
from tests.support import assert_near, bandit


def test_reset_and_step_under_jit_and_vmap():
    problem = bandit(2)
    environment, actions = rbjax.Environment(problem, 5, start=1), jnp.array([1, 0, 0, 1, 0])

    def third_reward(environment, key):
        return jax.lax.scan(environment.step, environment.reset(key), jnp.tile(actions, (3, 1)))[1][-1]

    rewards = jax.jit(jax.vmap(third_reward, (None, 0)))(environment, jax.random.split(jax.random.key(0), 20_000))
    for arm, action in enumerate(actions):
        law = np.linalg.matrix_power(problem.transitions[:, action], 2)[1]
        assert_near(estimate(np.asarray(rewards[:, arm], float)), law @ problem.rewards[:, action])


def test_feasibility_and_bad_actions():
    environment = rbjax.Environment(bandit(2, constraint="exactly"), 5)
    state = environment.reset(jax.random.key(0))
    tried = ([1, 1, 0, 0, 0], [1, 1, 1, 0, 0], [1, 0, 0, 0, 0], [2, 1, 0, 0, 0])
    assert [bool(environment.feasible(state, np.array(each))) for each in tried] == [True, False, False, False]
    assert np.isnan(environment.step(state, np.array(tried[-1]))[1]).tolist() == [True] + [False] * 4
    with pytest.raises(rbjax.InputError, match="5 integers"):
        environment.step(state, np.zeros(4, int))
