"""The ID policy's fast path, against a loop over arms, against the general path, and against exact chains."""

import itertools

import jax
import numpy as np
import pytest

import rbjax
from rbjax.engines import driver
from rbjax.engines.id_kernel.codes import codebook_of
from rbjax.engines.id_kernel.engine import IdKernelEngine, Tiles
from rbjax.engines.id_kernel.layout import TileShape
from rbjax.engines.jobs import Job, Run
from rbjax.engines.worker import Worker
from rbjax.objectives.choice import setup_for
from rbjax.policies import ID
from rbjax.policies.id import IdRule
from rbjax.policies.traits import Traits
from rbjax.runtime.devices import Hardware
from rbjax.sampling.streams import Purpose, replication_keys, subkey, threefry
from tests import slow
from tests.support import NO_LOSS_SEEN, UNSETTLED, assert_near, bandit, long, records, tolerating


class GeneralId(IdRule):
    """The same rule, which the fast path does not recognise."""

    engine_traits = Traits()


def general(problem):
    rule = ID().build(problem)
    return GeneralId(rule.policy, rule.table, shuffle=rule.shuffle)


def by_hand(setup, arms, replication, steps):
    """The total reward, and the last states, from the same words."""
    book, problem = codebook_of(setup), setup.problem
    meaning = {book.code_of[place]: place for place in zip(*np.nonzero(setup.policy_at(0)[0]), strict=True)}
    key = subkey(replication_keys(0, arms, [replication]), Purpose.MOVES)

    def draw(rows, clock):
        words = np.stack(threefry(key, np.arange((arms + 1) // 2, dtype=np.uint32), np.uint32(clock)), axis=1).ravel()
        return [slow.alias_draw(book.moves[0, row], word) for row, word in zip(rows, words, strict=False)]

    codes, total = draw([-1] * arms, 0), 0.0
    for clock in range(1, steps + 1):
        states, ideal = zip(*(meaning[code] for code in codes), strict=True)
        actions = slow.id_actions(problem, [0] * arms, states, ideal, range(arms))
        total += problem.rewards[states, actions].sum()
        codes = draw([2 * code + action for code, action in zip(codes, actions, strict=True)], clock)
    return total, codes


@pytest.mark.parametrize("constraint", ["at_most", "exactly"])
@pytest.mark.parametrize(
    ("schedule", "block_size", "states"), [("cpu", 32, 3), ("cpu", 10, 3), ("gpu", 32, 3), ("cpu", 20, 300)]
)
def test_equals_a_loop_over_arms_given_the_same_words(constraint, schedule, block_size, states):
    setup = setup_for(bandit(1, states, constraint=constraint), "id", 1, "uniform")
    jobs = [Job(Run(setup, arms, IdKernelEngine(), 0, 0, (9,)), range(2)) for arms in (1, 2, 31, 33, 64, 1301)]
    hardware = Hardware.local(schedule).main
    with jax.enable_x64(True):
        # Tiles of four blocks, so that replications both share tiles and span them.
        tiles = Tiles(jobs, Worker(hardware.devices[0], hardware.schedule), TileShape(block_size, 4))
        totals = np.concatenate([each["payoffs"] for each in driver.complete(tiles)]).sum(axis=1)
    for number, (job, replication) in enumerate(itertools.product(jobs, range(2))):
        reward, codes = by_hand(setup, job.run.arms, replication, 9)
        assert totals[number, 0] == pytest.approx(reward, abs=1e-9)
        assert (
            tiles.layout.as_grid(tiles.stacks).ravel()[tiles.layout.position(number, np.arange(job.run.arms))].tolist()
            == codes
        )


def test_codebook_draws_the_next_state_and_its_ideal_action():
    setup = setup_for(bandit(2, 5), ID(single_arm_policy=[0, 0.3, 1, 0.5, 1]), 1)
    book, policy = codebook_of(setup), setup.policy_at(0)[0]
    chances = slow.alias_probabilities(book.moves[0])[:, book.code_of] * (policy > 0)
    for state, ideal in zip(*np.nonzero(policy), strict=True):
        for action in (0, 1):
            expected = setup.problem.transitions[state, action][:, None] * policy
            assert chances[2 * book.code_of[state, ideal] + action] == pytest.approx(expected, abs=2.0**-32)


@pytest.mark.parametrize("constraint", ["at_most", "exactly"])
@tolerating(NO_LOSS_SEEN)
def test_both_paths_match_the_exact_chain_of_a_single_arm(constraint):
    problem = bandit(4, constraint=constraint)
    truth = slow.id_reward(problem, rbjax.relax(problem).single_arm_policy, 1)
    for policy in ("id", general(problem)):
        assert_near(rbjax.simulate(problem, policy, 1, steps=400, replications=256).reward, truth)


@pytest.mark.long
def test_both_paths_agree_on_many_arms():
    problem = rbjax.load("three-state")
    fast, plain = (rbjax.simulate(problem, one, 457, steps=300, replications=256) for one in ("id", general(problem)))
    assert_near(fast.gap, plain.gap)
    assert fast.gap.se < 0.01 * fast.gap.mean


@pytest.mark.parametrize("seed", range(6))
def test_the_budget_holds_at_every_step(seed):
    rng = np.random.default_rng(seed)
    arms, constraint = int(rng.integers(1, 400)), ("at_most", "exactly")[seed % 2]
    problem = bandit(seed, alpha=rng.random(), constraint=constraint)
    budget = int(problem.budget_fraction * arms)
    for step in range(6):
        active = records(problem, "id", arms, "per_arm", count=64, steps=1, burn_in=step, start=seed % 3)[:, 0, 1]
        assert (active == budget).all() if constraint == "exactly" else (active <= budget).all()


def test_each_arms_own_start_is_kept():
    problem, states = bandit(3), [2, 0, 0, 1]
    chain, reward = slow.joint_chain(problem, rbjax.relax(problem).single_arm_policy, 4, [range(4)])
    row = np.ravel_multi_index(states, [3] * 4)
    for policy in ("id", general(problem)):
        result = rbjax.simulate(problem, policy, 4, start=states, burn_in=0, steps=2, replications=4000)
        assert_near(result.reward, (reward + chain @ reward)[row] / 2)


@pytest.mark.long
@tolerating(*UNSETTLED)
def test_flappy_bird_as_published():
    """Hong et al.'s blog post, as reproduced independently."""
    options = {"steps": 10_000, "burn_in": 0, "start": 0, "replications": 32}
    problem = rbjax.instances.flappy_bird()
    assert rbjax.simulate(problem, "id", 500, **options).reward.mean == pytest.approx(0.0773, abs=2e-4)
    assert rbjax.simulate(problem, "random_tiebreak", 500, **options).reward.mean == pytest.approx(0.0058, abs=1e-4)


@pytest.mark.parametrize(("name", "arms", "ratio"), [("no-sync-8", 101, 0.89), long("no-sync-12", 100, 0.875)])
def test_refused_arms_find_their_way_back(name, arms, ratio):
    assert rbjax.simulate(rbjax.load(name), "id", arms, replications=64).ratio == pytest.approx(ratio, abs=0.006)
