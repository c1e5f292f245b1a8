"""Policies that call Python from compiled code: they never hang, and their errors stay with their own rows."""

import math
import os
import subprocess
import sys
import textwrap
from dataclasses import replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax.callbacks import own_cpu
from rbjax.engines.jobs import Job
from rbjax.engines.worker import Worker
from rbjax.policies import Controller, CountController
from rbjax.runtime.devices import Hardware, Pool
from rbjax.runtime.placement import Placement
from rbjax.runtime.runner import Runner
from rbjax.schedule import GpuSchedule
from tests.faults.problems import seasons
from tests.support import NO_LOSS_SEEN, bandit, run_of, tolerating

SHORT = {"steps": 8, "burn_in": 2, "replications": 4, "start": "stationary"}


class Picky(CountController):
    """Serves nobody, and fails at one N."""

    on_host = True
    failing: int

    def allocate(self, memory, counts, step):
        if step.arms == self.failing:
            raise ValueError(f"only at N = {self.failing}")
        return np.stack([counts, 0 * counts], axis=-1), memory


class Spendthrift(CountController):
    failing: int

    def allocate(self, memory, counts, step):
        active = counts * (step.arms == self.failing)
        return jnp.stack([counts - active, active], axis=-1), memory


@tolerating("")
@pytest.mark.parametrize(
    ("policy", "objective", "message"),
    [
        (Picky(20), {"horizon": 5, "start": 0}, "ValueError: only at N = 20"),
        (Picky(30), {}, "ValueError: only at N = 30"),
        (Spendthrift(10), {}, "broke a budget"),
    ],
)
def test_an_error_at_one_size_leaves_the_other_rows_alone(policy, objective, message):
    problem, sizes, options = bandit().replace(**objective), [10, 20, 30], {"replications": 4} if objective else SHORT
    study = rbjax.study(problem, policy, sizes, engine="counts", **options)
    assert study.table.status.tolist() == ["error" if arms == policy.failing else "ok" for arms in sizes]
    assert message in study.rows[sizes.index(policy.failing)]["message"]
    others = [arms for arms in sizes if arms != policy.failing]
    alone = rbjax.study(problem, policy, others, engine="counts", **options)
    assert np.array_equal(np.concatenate(study.rewards), np.concatenate(alone.rewards))


def test_an_error_on_the_host_keeps_its_cause_and_is_not_held_against_the_next_call():
    policy = Picky(3)
    with pytest.raises(rbjax.InputError, match=r"Picky\.allocate failed.*only at N = 3") as caught:
        rbjax.Agent(bandit(), policy, 3).act([0, 1, 2])
    assert isinstance(caught.value.__cause__, ValueError)
    with pytest.raises(rbjax.InputError, match="only at N = 3"):
        rbjax.exact_reward(bandit(), policy, 3)
    assert rbjax.Agent(bandit(), policy, 2).act([0, 1]).tolist() == [0, 0]


def test_an_error_on_the_host_ends_a_users_own_loop():
    environment, actor = rbjax.Environment(bandit(), 3), rbjax.Actor(bandit(), Picky(3))
    state = environment.reset(jax.random.key(0))
    with pytest.raises(Exception, match="only at N = 3"):
        jax.block_until_ready(jax.jit(actor.act)(actor.init(environment, state), environment, state))


class CallsBack(Controller):
    def act(self, memory, states, step):
        return step.top(jax.pure_callback(np.negative, states, states, vmap_method="broadcast_all")), memory


@pytest.mark.parametrize("policy", ["lp_update", "two_set", "set_optimization", Picky(0), CallsBack()])
@pytest.mark.parametrize("has_host", [True, False])
def test_a_policy_that_calls_the_host_is_never_sent_to_a_card(policy, has_host):
    card = Pool((SimpleNamespace,), GpuSchedule(arms_at_once=2**25), threads=3)
    cores = Pool.of_cores(tuple(jax.local_devices(backend="cpu")))
    jobs = [Job(run_of(bandit(), policy, 10**4, "per_arm", steps=10**4), range(10**4))]
    placed = Placement(Hardware(card, cores if has_host else None), compiled=True).split(jobs)
    assert [pool for pool in placed if placed[pool]] == [replace(cores, devices=(own_cpu(),))]


@tolerating(NO_LOSS_SEEN)
def test_the_cpu_for_calls_is_not_jaxs_own_and_gives_its_results():
    assert own_cpu().client is not jax.local_devices(backend="cpu")[0].client
    runs = [run_of(bandit(), policy, 10, "counts") for policy in (Picky(0), "passive")]
    apart, usual = Runner(Hardware.local()).fetch([Job(run, range(4)) for run in runs])
    assert np.array_equal(apart["payoffs"], usual["payoffs"])


def test_float32_products_keep_their_precision():
    square = np.ones((4, 4), np.float32)
    assert "precision = [HIGHEST, HIGHEST]" in Worker.on_first_device().lowered(jnp.matmul, (square,) * 2, {}).as_text()


WAITS_FOR_XLA = """
import os, threading
import jax, numpy as np
import rbjax

def with_jaxs_help():
    '''XLA copies a large array that is not aligned on one of its own threads.'''
    return np.asarray(jax.device_put(np.ones(10**5 + 1, np.float32)[1:]) + 1)[0]

class OnHost(rbjax.policies.CountController):
    on_host = True
    def allocate(self, memory, counts, step):
        with_jaxs_help()
        return np.stack([counts, 0 * counts], axis=-1), memory

class CallsBack(rbjax.policies.Controller):
    def act(self, memory, states, step):
        def scores(states):
            with_jaxs_help()
            return np.asarray(states)
        return step.top(jax.pure_callback(scores, states, states, vmap_method="broadcast_all")), memory

problem = rbjax.load("three-state", constraint="at_most", horizon=12, start=0)
study = rbjax.study(problem, [OnHost(), CallsBack()], [5000, 10_000], replications=32, progress=False)
print(study.table.status.tolist())
"""


@pytest.mark.long
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux can keep a process to one core")
def test_callbacks_that_use_jax_end_even_on_one_core():
    one_core = "import os; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
    script = one_core + textwrap.dedent(WAITS_FOR_XLA)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.stdout.strip() == str(["ok"] * 4), done.stderr


@pytest.mark.long
@pytest.mark.parametrize("arms", [10**8, 10**5])
def test_a_policy_that_sends_large_arrays_to_the_host_from_two_threads_ends(arms):
    result = rbjax.simulate(seasons(), "lp_update", arms, replications=256)
    assert result.upper_bound == pytest.approx(6.310588, abs=5e-7)
    assert 0 < result.gap.mean < 1 / math.sqrt(arms)
