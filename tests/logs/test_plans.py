"""Plans on a wrong model, their robustness, and who gets what."""

import csv
import json

import numpy as np
import pandas
import pytest

import rbjax
from rbjax import cli
from rbjax.estimation.estimates import estimate
from rbjax.policies import Planned, Whittle
from tests import timed_oracles as oracles
from tests.logs.simulated import chances, log_of, patients, played
from tests.support import NO_LOSS_SEEN, SIGMAS, assert_near, bandit, long, tolerating

pytestmark = tolerating(NO_LOSS_SEEN)
RANDOM = np.random.default_rng(0)
GOOD, IDS = chances(RANDOM, 20), [f"=P{arm}" for arm in range(20)]
GROUPS = ["north", "$outh_"] * 10
TRUTH = patients(GOOD, budget=4, horizon=8, start="bad", type_names=IDS, groups=GROUPS)
LOG = log_of(GOOD, 12, RANDOM).assign(group=lambda log: np.take(GROUPS, log.arm), arm=lambda log: np.take(IDS, log.arm))
LOGGED = rbjax.from_log(LOG, budget=4, horizon=8)
BY_ARM = ["actions_by_arm", "reward_by_arm"]


@pytest.fixture(scope="module")
def result():
    return rbjax.simulate(TRUTH, Planned("whittle", LOGGED.problem), replications=2048, record=BY_ARM)


def test_a_plan_from_a_log_earns_what_a_plain_simulator_says_arm_by_arm(result):
    calls, rewards = played(GOOD, Whittle().state_scores(LOGGED.problem), 4, 8, 20_000, np.random.default_rng(1))
    assert_near(result.reward, estimate(rewards.mean(axis=1)))
    assert result.upper_bound == rbjax.relax(TRUTH).upper_bound and result.policy == "planned whittle"
    arms, groups = result.by_arm(), result.by_group().set_index("group")
    assert arms.id.tolist() == IDS and arms.group.tolist() == GROUPS and groups.arms.tolist() == [10, 10]
    for name, values in {"actions": calls, "reward": rewards, "never_served": calls == 0}.items():
        error = values.std(axis=0) * (1 / 2048 + 1 / 20_000) ** 0.5
        assert (abs(arms[name] - values.mean(axis=0)) <= SIGMAS * error + 3 / 2048).all()
        north = estimate(values[:, ::2].mean(axis=1))
        assert_near(north, groups[name]["north"], groups[f"{name}_se"]["north"])
        assert groups[f"{name}_se"]["north"] == pytest.approx(north.se * (20_000 / 2048) ** 0.5, rel=0.15)
    assert abs(groups.total_q05["north"] - np.quantile(rewards[:, ::2].sum(axis=1), 0.05)) <= 1
    assert abs(groups.arm_q50["north"] - np.median(rewards[:, ::2])) <= 1


def test_labels_may_come_by_position_or_by_id(result):
    by_id = dict(zip(IDS[::-1], GROUPS[::-1], strict=True))
    for labels in (GROUPS, by_id, pandas.Series(by_id), pandas.Series(GROUPS)):
        pandas.testing.assert_frame_equal(result.by_group(labels), result.by_group(), check_dtype=False)
    assert result.by_group("all").reward[0] == pytest.approx(result.plain_reward.mean)
    for labels, message in ((GROUPS[1:], "each of the 20 arms"), ({"=P0": 1}, "none for the arm '=P1'")):
        with pytest.raises(rbjax.InputError, match=message):
            result.by_group(labels)


@pytest.mark.parametrize(("name", "engines"), [("id", ["per_arm", "hybrid"]), long("lp_index", ["per_arm", "counts"])])
def test_a_plan_on_a_wrong_model_earns_what_brute_force_says(name, engines):
    truth = bandit(7, alpha=0.5).replace(horizon=4, start=[0.5, 0.25, 0.25])
    model, kinds = bandit(8, alpha=0.5).replace(horizon=4), [0] * 4
    _, y, prices = oracles.fluid_program(model, truth.start[None], 4, [0.5])
    followed = oracles.single_arm_policy(model, y, prices)
    rule = (
        oracles.in_order(truth, kinds, followed, [range(4)])
        if name == "id"
        else oracles.lp_index(model, kinds, y, prices)
    )
    expected = oracles.rewards_by_step(truth, kinds, oracles.starts_from(truth, kinds, truth.start), rule).sum()
    plan = Planned(name, model.replace(budget_fraction=0.9))
    for engine in engines:
        assert_near(rbjax.simulate(truth, plan, 4, engine=engine, replications=4096).reward, expected)


@pytest.mark.long
def test_the_intervals_of_a_plan_cover():
    truth, plan = bandit(7).replace(horizon=6, start=0), Planned("lp_index", bandit(8))
    exact = rbjax.exact_reward(truth, plan, 12)
    rewards = [
        rbjax.simulate(truth, plan, 12, replications=64, seed=seed, engine="per_arm").reward for seed in range(300)
    ]
    assert np.mean([each.ci[0] <= exact <= each.ci[1] for each in rewards]) > 0.95 - SIGMAS * (0.95 * 0.05 / 300) ** 0.5


@pytest.mark.parametrize("name", ["whittle", "lp_index", "id"])
def test_a_plan_on_the_truth_in_another_order_is_the_policy_itself(name):
    model = rbjax.RestlessBandit(
        TRUTH.P[::-1, ::-1, :, ::-1], [1, 0], 0.9, axes="sas", population="individuals", type_names=IDS[::-1],
        state_names=["Good", "Bad"],
    )  # fmt: skip
    states = np.arange(12) % 2
    planned, own = (rbjax.Agent(TRUTH, policy, 12) for policy in (Planned(name, model), name))
    assert all((planned.act(states) == own.act(states)).all() for _ in range(3))


@pytest.mark.parametrize("population", ["identical", "types"])
def test_a_pooled_model_stands_for_each_individual(population):
    model = rbjax.from_log(LOG, population=population, budget=4).problem
    kinds = [model.type_names.tolist().index(group) for group in GROUPS] if population == "types" else [0] * 20
    scores = Whittle().state_scores(model).reshape(-1, 2)[kinds]
    states = np.random.default_rng(0).integers(2, size=20)
    expected = rbjax.Agent(TRUTH, rbjax.policies.Priority(scores=scores)).act(states)
    assert (rbjax.Agent(TRUTH, Planned("whittle", model)).act(states) == expected).all()


@pytest.mark.parametrize(
    ("model", "policy", "message"),
    [
        (bandit(), "whittle", "it has 3 states, not 2"),
        (patients(GOOD[:19], budget=4), "whittle", "it has 19 kinds of arm, not 20"),
        (patients(np.vstack([GOOD, GOOD]), budget=4), "whittle", "it has 40 kinds of arm, not 20"),
        (patients(GOOD, budget=4, type_names=range(20)), "whittle", "no kind of arm called '=P0'"),
        (patients(GOOD, budget=4, state_names=["ill", "well"]), "whittle", "no state called 'bad'"),
        (rbjax.load("heterogeneous", states=2, arms=20), "id", "it has 4 actions, not 2"),
        (patients(GOOD, budget=4, horizon=5), "lp_index", "it plans for 5 steps, not 8"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(model, policy, message):
    with pytest.raises(rbjax.InputError, match=message):
        rbjax.simulate(TRUTH, Planned(policy, model), 10)


@pytest.mark.long
def test_robustness_runs_one_plan_on_the_posteriors_own_models(tmp_path):
    found = rbjax.robustness(LOGGED, ["whittle", "round_robin"], models=6, start="0", replications=256)
    scores, random = Whittle().state_scores(LOGGED.problem), np.random.default_rng(2)
    rewards = [found.believed["whittle"], *found.earned["whittle"]]
    errors = found.study.table.query("policy == 'whittle'").reward_se
    for model, reward, error in zip([LOGGED.problem, *LOGGED.sample(6)], rewards, errors, strict=True):
        assert_near(estimate(played(model.P[..., 1], scores, 4, 8, 4000, random)[1].mean(axis=1)), reward, error)
    line = found.table.iloc[0]
    assert line.earned_q05 < line.earned < line.earned_q95 and line.earned_sd > 5 * errors.max()
    assert "round_robin" in repr(found) and len(found.plot(path=tmp_path / "plan.png").axes) == 1


@pytest.mark.long
def test_the_commands_go_from_a_log_to_each_arms_outcomes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False)
    rbjax.save(TRUTH, "truth.json")
    assert cli.run(["from-log", "log.csv", "--budget", "4", "--horizon", "8", "--out", "model.json", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["moves"] == 20 * 11
    assert rbjax.load("model.json").fingerprint == LOGGED.problem.fingerprint
    assert cli.run(["from-log", "log.csv", "--budget", "4", "--out", "model.json"]) == 2
    common = ["truth.json", "--model", "model.json", "--replications", "64", "--by-arm"]
    assert cli.run(["simulate", *common, "arms.csv", "--policy", "whittle"]) == 0
    assert cli.run(["study", *common, "both.csv", "--policy", "whittle,round_robin", "--out", "study"]) == 0
    assert "$outh_" in capsys.readouterr().out
    expected = rbjax.simulate(TRUTH, Planned("whittle", LOGGED.problem), replications=64, record=BY_ARM).by_arm()
    for name, count in (("arms.csv", 20), ("both.csv", 40)):
        rows = list(csv.DictReader((tmp_path / name).read_text().splitlines()))
        assert len(rows) == count and rows[0]["id"] == "'=P0"
        assert [float(row["reward"]) for row in rows[:20]] == expected.reward.tolist()
    saved = rbjax.load_study("study")
    assert saved.by_arm().id.tolist() == IDS * 2 and saved.recorded[0].keys() == set(BY_ARM)
    assert [each.get_text() for each in saved.plot("groups").axes[0].get_yticklabels()] == ["$outh_", "north"]
    assert cli.run(["plot", "study", "--kind", "groups"]) == 0
    assert (
        cli.run(["simulate", "log.csv", "--by-arm", "log.csv"]) == 2 and pandas.read_csv("log.csv").shape == LOG.shape
    )
