"""Users' rules on counts, in JAX and on the host, wherever a policy can be used. And policies as pure functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax.policies import CountController, Priority
from tests.support import NO_LOSS_SEEN, UNSETTLED, assert_near, long, tolerating

pytestmark = tolerating(*UNSETTLED, NO_LOSS_SEEN)
PROBLEM, SAME = rbjax.load("three-state"), Priority(order=[0, 1, 2])


class Neediest(CountController):
    def allocate(self, memory, counts, step):
        xp = np if self.on_host else jnp
        active = xp.diff(xp.minimum(xp.cumsum(counts), step.budget), prepend=0)
        return xp.stack([counts - active, active], axis=-1), memory


class NeediestOnHost(Neediest):
    on_host = True


@pytest.mark.parametrize("rule", [Neediest(), pytest.param(NeediestOnHost(), marks=pytest.mark.long)])
def test_a_count_rule_is_the_priority_that_it_spells_out(rule):
    exact = rbjax.exact_reward(PROBLEM, SAME, 10)
    assert rbjax.exact_reward(PROBLEM, rule, 10) == pytest.approx(exact, abs=1e-12)
    for engine in ("counts", "per_arm"):
        assert_near(rbjax.simulate(PROBLEM, rule, 10, engine=engine, replications=32, steps=100).reward, exact)
    flows = [rbjax.mean_field(PROBLEM, each, steps=8, start=0).histogram for each in (rule, SAME)]
    np.testing.assert_allclose(*flows, atol=1e-7)
    assert rbjax.trace(PROBLEM, rule, 10, frames=4, steps=8).reward.shape == (4,)
    assert rbjax.Agent(PROBLEM, rule, arms=5).act([2, 0, 2, 1, 2]).tolist() == [0, 1, 0, 1, 0]
    assert rbjax.simulate(PROBLEM, rule, 10**8, replications=2, steps=4, burn_in=0).engine == "counts"


def test_check_policy_takes_a_count_rule():
    class Idle(CountController):
        def allocate(self, memory, counts, step):
            return jnp.stack([counts, 0 * counts], axis=-1), memory

    rbjax.check_policy(Neediest(), PROBLEM, arms=[10])
    with pytest.raises(rbjax.InputError, match="broke a budget"):
        rbjax.check_policy(Idle(), PROBLEM, arms=[10])


@pytest.mark.parametrize("engine", ["counts", "per_arm"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows + 1, "At step 3 Spoilt returned counts that"),
        (lambda rows: rows[:, ::-1], "At step 3 Spoilt broke a budget"),
        (lambda rows: rows[:, 0], r"shape \[3\]"),
        (lambda rows: {}["lost"], "Spoilt.allocate.*KeyError"),
    ],
)
def test_a_wrong_answer_at_any_step_is_named(engine, spoil, message):
    class Spoilt(NeediestOnHost):
        def allocate(self, memory, counts, step):
            rows = super().allocate(memory, counts, step)[0]
            return spoil(rows) if step.time == 3 else rows, memory

    with pytest.raises(rbjax.InputError, match=message):
        rbjax.simulate(PROBLEM, Spoilt(), 10, engine=engine, replications=2, steps=8, burn_in=0)


def test_a_memory_on_the_host_keeps_all_its_digits():
    seen = []

    class Counting(NeediestOnHost):
        def init(self, counts, step):
            return np.array(2**40), np.array(1 / 3)

        def allocate(self, memory, counts, step):
            seen.append((int(memory[0] - step.time), float(memory[1])))
            return super().allocate(memory, counts, step)[0], (memory[0] + 1, memory[1])

    rbjax.simulate(PROBLEM, Counting(), 10**6, replications=2, steps=8, burn_in=0)
    assert set(seen) == {(2**40, 1 / 3)}
    with pytest.raises(rbjax.InputError, match=r"no memory|not the time"):
        rbjax.exact_reward(PROBLEM, Counting(), 4)


@pytest.mark.parametrize("policy", ["id", long("whittle"), long("ftva"), long("lp_update")])
def test_an_actor_in_a_users_scan_earns_what_simulate_gives(policy):
    environment, actor = rbjax.Environment(PROBLEM, arms=10), rbjax.Actor(PROBLEM, policy)

    def step(carry, _):
        state, memory = carry
        actions, memory = actor.act(memory, environment, state)
        earned = jnp.asarray(PROBLEM.r[0])[state.states, actions].mean()
        return (environment.step(state, actions)[0], memory), (earned, actions.sum())

    def episode(key):
        state = environment.reset(key)
        return jax.lax.scan(step, (state, actor.init(environment, state)), length=100)[1]

    earned, active = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 200))
    assert (active == 4).all()
    means = np.asarray(earned, float).mean(axis=1)
    expected = rbjax.simulate(PROBLEM, policy, 10, replications=200, steps=100, burn_in=0).plain_reward
    assert_near(expected, means.mean(), means.std() / np.sqrt(200))


@pytest.mark.long
def test_the_id_policys_mean_field_is_what_many_arms_do():
    flow = rbjax.mean_field(PROBLEM, "id", steps=12, start=0)
    seen = rbjax.trace(PROBLEM, "id", 10**6, steps=12, frames=12, start=0)
    # A share of 10⁶ arms has a standard error of at most 0.0005.
    np.testing.assert_allclose(flow.histogram, seen.histogram, atol=4.5 * 0.0005)
    assert flow.following_by_id[0].mean() == pytest.approx(0.4)
    assert flow.following_by_id[-1].mean() > 0.9
