"""Arms that are seen only when active, against their hidden states simulated directly."""

import csv

import numpy as np
import pandas
import pytest

import rbjax
from rbjax import cli
from rbjax.estimation.estimates import estimate
from rbjax.policies import Planned
from rbjax.problems import observed
from tests.logs.simulated import patients
from tests.support import NO_LOSS_SEEN, assert_near, tolerating

pytestmark = tolerating(NO_LOSS_SEEN)
GOOD = np.array([[0.1, 0.5, 0.8, 0.9], [0.7, 0.8, 0.2, 0.6], [0.05, 0.3, 0.9, 0.95], [0.3, 0.9, 0.5, 0.95]]).reshape(
    4, 2, 2
)


def hidden(good=GOOD, **options):
    return patients(good, observed="when_active", **{"budget": 1} | options)


def directly(good, believed, steps, first_age=1, terminal=0, runs=40_000):
    """Each run's total per arm, if the arm whose belief would gain most is called. All were last seen good."""
    random, arms = np.random.default_rng(0), np.arange(len(good))
    laws = [each[:, 1, 1] for each in (good, believed)]
    for _ in range(first_age - 1):
        laws = [b * each[:, 1, 0] + (1 - b) * each[:, 0, 0] for b, each in zip(laws, (good, believed), strict=True)]
    states, beliefs, total = (random.random((runs, len(good))) < laws[0]).astype(int), np.tile(laws[1], (runs, 1)), 0
    for _ in range(steps):
        passive, active = (beliefs * believed[:, 1, a] + (1 - beliefs) * believed[:, 0, a] for a in (0, 1))
        actions = (arms == (active - passive).argmax(axis=1, keepdims=True)).astype(int)
        beliefs, total = np.where(actions, believed[arms, states, 1], passive), total + states.mean(axis=1)
        states = (random.random(states.shape) < good[arms, states, actions]).astype(int)
    return estimate(total + terminal * states.mean(axis=1))


@pytest.mark.long
def test_eight_channels_earn_what_jung_and_tewari_found():
    channels = [(0.1, 0.4), (0.2, 0.1), (0.5, 0.2), (0.5, 0.8), (0.1, 0.7), (0.2, 0.8), (0.7, 0.5), (0.9, 0.8)]
    problem = hidden(np.repeat(channels, 2, axis=1), rewards=[[0, 0], [0, 1]], budget=3, horizon=100)
    reward = rbjax.simulate(problem, "whittle").reward
    assert abs(8 * reward.mean - 218.6) < 0.05 + 8 * 4.5 * reward.se


def test_the_chains_earn_what_the_hidden_states_do():
    problem = hidden(horizon=12, start="good")
    assert_near(rbjax.simulate(problem, "myopic", replications=1024).reward, directly(GOOD, GOOD, 12))


@pytest.mark.long
def test_a_later_start_and_a_longer_horizon_lengthen_the_chains():
    problem = hidden(horizon=3, start="good")
    assert_near(rbjax.simulate(problem, "myopic", start="good 9", horizon=10).reward, directly(GOOD, GOOD, 10, 9))


@pytest.mark.long
def test_a_plan_remembers_for_as_long_as_its_model_does():
    quick, slow = 0.4 + GOOD / 200, np.array([[0.02, 0.3, 0.97, 0.99]]) * [[1], [0.99], [0.98], [0.97]]
    quick[:, :, 1] = GOOD[:, :, 1]
    truth, model = hidden(quick, horizon=30, start="good"), patients(slow, budget=1)
    assert truth.states < 12
    assert_near(rbjax.simulate(truth, Planned("myopic", model)).reward, directly(quick, slow.reshape(4, 2, 2), 30))


def test_terminal_rewards_are_those_of_the_hidden_state():
    problem = hidden(horizon=5, start="good", terminal_rewards=[0, 3], budget=0)
    belief = [GOOD[:, 1, 1]]
    for _ in range(5):
        belief.append(belief[-1] * GOOD[:, 1, 0] + (1 - belief[-1]) * GOOD[:, 0, 0])
    assert rbjax.relax(problem).upper_bound == pytest.approx(np.mean(belief, axis=1) @ [1, 1, 1, 1, 1, 3])


@pytest.mark.parametrize("objective", [{}, {"horizon": 9, "start": "bad 4"}, {"discount": 0.7}])
def test_longer_chains_change_nothing(objective):
    problem = hidden(**objective)
    longer = observed.lengthened(problem, problem.states)
    assert rbjax.relax(longer).upper_bound == pytest.approx(rbjax.relax(problem).upper_bound, abs=1e-8)


def test_the_whittle_index_is_that_of_the_whole_chain_however_short_the_horizon():
    whole = hidden()
    expected = rbjax.indices.whittle(whole.transitions, whole.rewards, 0.9).values
    found = rbjax.policies.Whittle(discount=0.9).state_scores(hidden(horizon=3))
    assert np.allclose(found, expected[:, [*range(6), -1]], atol=1e-7)


def test_an_arm_that_stands_still_when_passive_never_forgets():
    problem = hidden([[0, 0.5, 1, 0.9]], budget=0, horizon=50, start="good 7")
    assert problem.states == 3 and rbjax.relax(problem).upper_bound == pytest.approx(50 * 0.9)


@pytest.mark.parametrize("ending", ["json", "npz"])
def test_a_saved_problem_holds_only_the_two_states(ending, tmp_path):
    problem = hidden(horizon=6, start=["bad 2", "unseen", "good", "good 3"], available=[[1, 1], [1, 1]])
    rbjax.save(problem, tmp_path / f"saved.{ending}")
    assert problem.to_dict()["transitions"].shape == (4, 2, 2, 2)
    assert rbjax.load(tmp_path / f"saved.{ending}").fingerprint == problem.fingerprint
    assert problem.replace(horizon=20).replace(horizon=6).fingerprint == problem.fingerprint


def test_act_takes_what_was_last_seen_and_how_long_ago(tmp_path, capsys):
    table = pandas.DataFrame(GOOD.reshape(4, 4), columns=["bad_passive", "bad_active", "good_passive", "good_active"])
    command = ["act", str(path := tmp_path / "patients.csv"), "--set", "observed=when_active", "--budget", "1"]
    series = ["--policy", "lp_index", "--horizon", "4", "--memory", str(tmp_path / "memory.json")]
    seen, since = ["good", "bad", "good", ""], np.array([3, 1, 2, 1])
    agent = rbjax.Agent(hidden(horizon=4, start=["good 3", "bad 1", "good 2", "unseen"]), "lp_index")
    for _ in range(4):
        table.assign(id=list("abcd"), last_seen=seen, since=since).to_csv(path, index=False)
        assert cli.run([*command, *series]) == 0
        calls = [row["action"] == "active" for row in csv.DictReader(capsys.readouterr().out.splitlines())]
        assert (
            calls == agent.act([f"{s} {age}" if s else "unseen" for s, age in zip(seen, since, strict=True)]).tolist()
        )
        seen, since = np.where(calls, "bad", seen).tolist(), np.where(calls, 1, since + 1)
    table.assign(id=list("abcd"), last_seen="good", since=[1, 1, 5000, 1]).to_csv(path, index=False)
    assert cli.run(command) == 0 and "c,good" in capsys.readouterr().out
    table.assign(last_seen="good", since=0).to_csv(path, index=False)
    assert cli.run(command) == 2 and "Line 2 has since '0'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rbjax.RestlessBandit(np.full((3, 2, 3), 1 / 3), [0, 1, 2], 0.5, observed="when_active"), "two states"),
        (lambda: hidden(available=[[1, 1], [1, 0]]), "in both states or in neither"),
        (lambda: hidden([[0.0001, 0.5, 0.9999, 1]]), "Give a horizon of at most"),
        (lambda: patients(GOOD, budget=1, observed="never"), "always, when_active"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(rbjax.InputError, match=message):
        make()
