"""The keys that are over time, in Python and in every kind of file, and what is refused."""

import json

import numpy as np
import pandas
import pytest
from scipy import io

import rbjax
from rbjax import cli
from tests.by_step.models import keys_of, model, problem_of, seasons
from tests.support import bandit

PLAIN = bandit(1).replace(horizon=3, start=0)
ARM = {"transitions": PLAIN.transitions, "rewards": PLAIN.rewards}


def test_data_that_never_change_are_the_plain_keys():
    by_step = {
        f"{key}_by_step": [value] * 3 for key, value in (ARM | {"budget_fraction": PLAIN.budget_fraction}).items()
    }
    same = rbjax.RestlessBandit(**by_step, constraint=PLAIN.constraint, terminal_rewards=[0, 0, 0], start=0)
    assert same.fingerprint == PLAIN.fingerprint
    assert same.rewards_by_step.shape == (3, 3, 2) and same.replace(horizon=9).steps == 9


def test_every_key_changes_the_fingerprint():
    problems = [problem_of(model(0, varying=[name])) for name in ("P", "r", "budgets_per_arm", "terminal", "nothing")]
    problems += [PLAIN.replace(budget_by_step=each) for each in ([1, 2, 3], [1, 3, 2])]
    assert len({problem.fingerprint for problem in problems}) == len(problems)


@pytest.mark.parametrize("ending", ["json", "npz"])
@pytest.mark.parametrize("coupled", [False, True])
def test_a_saved_problem_is_the_same(ending, coupled, tmp_path):
    problem = problem_of(model(1, kinds=2, states=2 + coupled, coupled=coupled, population="types"))
    available = np.ones(problem.shape, bool)
    available[0, 1, 1] = False
    for each in [
        problem,
        problem.replace(available=available),
        *[PLAIN.replace(budget_by_step=[2, 0, 1])] * (not coupled),
    ]:
        rbjax.save(each, tmp_path / f"saved.{ending}")
        assert rbjax.load(tmp_path / f"saved.{ending}").fingerprint == each.fingerprint


def test_matlab_files_and_arrays_beside_a_file_give_the_keys(tmp_path):
    keys = {key: value for key, value in keys_of(model(2)).items() if value is not None}
    io.savemat(tmp_path / "all.mat", keys)
    expected = problem_of(model(2)).fingerprint
    assert rbjax.load(tmp_path / "all.mat").fingerprint == expected
    rbjax.save(PLAIN, tmp_path / "plain.json")
    np.savetxt(tmp_path / "budgets.txt", keys["budget_fraction_by_step"])
    texts = {"budget_fraction_by_step": str(tmp_path / "budgets.txt"), "horizon": "4", "start": "uniform"}
    texts |= {"terminal_rewards": ",".join(map(str, keys["terminal_rewards"])), "constraint": "at_most"}
    for key in ("transitions_by_step", "rewards_by_step"):
        np.save(tmp_path / key, keys[key])
        texts[key] = str(tmp_path / f"{key}.npy")
    assert rbjax.load(tmp_path / "plain.json", **texts).fingerprint == expected


def long_table(raw, first_step=0):
    P, r = raw.by_step["P"], raw.by_step["r"]
    rows = [(t + first_step, m, s, a, to, P[t, m, s, a, to], r[t, m, s, a]) for t, m, s, a, to in np.ndindex(P.shape)]
    return pandas.DataFrame(rows, columns=["step", "arm", "state", "action", "next_state", "probability", "reward"])


@pytest.mark.parametrize("first_step", [0, 1, 2020])
def test_a_long_table_may_have_a_column_step_in_any_order(first_step, tmp_path):
    raw = model(3, kinds=2, steps=12, population="individuals", varying=["P", "r"])
    table = long_table(raw, first_step).sample(frac=1, random_state=0).rename(columns={"step": "Step"})
    table.to_csv(tmp_path / "table.csv", index=False, sep=";", decimal=",")
    for source in (table, tmp_path / "table.csv"):
        problem = rbjax.load(source, budget_by_step=[1, 0] * 6, start=0)
        assert np.allclose(problem.transitions_by_step, raw.by_step["P"]) and problem.horizon == 12
        assert np.allclose(problem.rewards_by_step, raw.by_step["r"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table[table.step != 1], "Line 19 has step '2'. No line has step 1"),
        (lambda table: table.assign(step=table.step.map("week {}".format)), "Number the steps"),
        (lambda table: table[(table.step != 2) | (table.state != 1) | (table.action != 1)], "Some step has no line"),
        (lambda table: table.assign(cost=table.action * (1 + table.step)), "cost differs"),
        (lambda table: table.rename(columns={"step": "week"}), "add a column arm, type or step"),
        (
            lambda table: table.assign(probability=table.probability / (1 + (table.step == 3))),
            r"by_step\[3\].* sums to",
        ),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(spoil, message):
    with pytest.raises(rbjax.InputError, match=message):
        rbjax.load(spoil(long_table(model(4))), budget=1, start=0)


def test_a_two_state_table_cannot_have_steps():
    table = pandas.DataFrame(dict.fromkeys(["bad_passive", "bad_active", "good_passive", "good_active"], (0.5, 0.6)))
    with pytest.raises(rbjax.InputError, match="cannot use the column step"):
        rbjax.load(table.assign(step=[0, 1]), budget=1)


def test_each_step_takes_every_form_that_the_plain_key_does():
    P = model(5).by_step["P"][:, 0]
    by_move, names = np.arange(18.0).reshape(3, 2, 3), ["a", "b", "c"]
    problem = rbjax.RestlessBandit(
        transitions_by_step=P.swapaxes(1, 2), rewards=by_move.swapaxes(0, 1), budget=1, axes="ass"
    )
    assert np.allclose(problem.rewards_by_step, (P * by_move).sum(axis=-1))
    frame = pandas.DataFrame(np.arange(6).reshape(2, 3), index=[2, 1], columns=names[::-1])
    ending = pandas.Series([1, 2, 3], names[::-1])
    labelled = rbjax.RestlessBandit(P[0], rewards_by_step=frame, terminal_rewards=ending, budget=1, state_names=names)
    assert labelled.rewards_by_step[..., 0].tolist() == [[5, 4, 3], [2, 1, 0]]
    assert labelled.terminal_rewards.tolist() == [3, 2, 1]
    small = np.full((2, 2, 2), 0.5)
    ragged = {"transitions_by_step": [[each, small] for each in P], "rewards": [[0, 1, 2], [3, 4]], "axes": "sas"}
    padded = rbjax.RestlessBandit(**ragged, terminal_rewards=[[1, 1, 1], [2, 2]], population="types", budget=1)
    assert padded.has_state.tolist() == [[True] * 3, [True, True, False]] and padded.terminal_rewards[1, 1] == 2


def test_the_other_constructors_take_rewards_by_step():
    keys = {"rewards_by_step": [[0, 1], [0, 2]], "budget_by_step": pandas.DataFrame({"calls": [1, 0]})}
    chances = {"bad_passive": 0.1, "bad_active": 0.4, "good_passive": 0.7, "good_active": 0.8}
    matrices = {"passive": [[0.9, 0.1], [0.3, 0.7]], "active": [[0.6, 0.4], [0.2, 0.8]]}
    for make, arm in ((rbjax.RestlessBandit.two_state, chances), (rbjax.RestlessBandit.from_matrices, matrices)):
        assert make(**arm, **keys).keys_over_time() == list(keys)


def test_a_key_takes_the_place_of_its_rival():
    problem = seasons().replace(budget=5, transitions=seasons().transitions_by_step[0])
    assert problem.keys_over_time() == [] and problem.budget == 5 and problem.terminal_rewards is not None
    assert rbjax.load("three-state", budget_by_step="3,0,2", start=0).budget_by_step.tolist() == [3, 0, 2]
    assert seasons().replace(constraint="exactly").budget_fraction_by_step[5] == 0


def bandit_with(**keys):
    return rbjax.RestlessBandit(**ARM | {"budget": 1} | keys)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: bandit_with(budget=[1, 0]), "give budget_by_step"),
        (lambda: bandit_with(budget=None, budget_fraction=np.array([0.1, 0])), "give budget_fraction_by_step"),
        (lambda: bandit_with(transitions=[PLAIN.transitions] * 4), "give it as transitions_by_step"),
        (lambda: bandit_with(transitions=[[PLAIN.transitions]] * 4, population="types"), "as transitions_by_step"),
        (lambda: bandit_with(rewards=[PLAIN.rewards] * 4), "give it as rewards_by_step"),
        (lambda: rbjax.WeaklyCoupledMDP(**ARM, costs=[0, 2], budgets_per_arm=[[1], [0]]), "budgets_per_arm_by_step"),
        (lambda: rbjax.WeaklyCoupledMDP(**ARM, costs=[0, 2], budgets_per_arm=[1, 0, 1]), "budgets_per_arm_by_step"),
        (lambda: bandit_with(budget_by_step=[1, 0]), "not budget and budget_by_step"),
        (lambda: bandit_with(budget=None, budget_by_step=[1, 0.5]), r"budget_by_step\[1\].*whole number"),
        (lambda: bandit_with(budget=None, budget_by_step=[1, 1], horizon=3), "2 steps, but the horizon is 3"),
        (lambda: bandit_with(budget=None, budget_by_step=1), "a list with an entry for each step"),
        (lambda: bandit_with(budget=None, budget_by_step=[1] * 10_001), "the limit is 10,000"),
        (lambda: bandit_with(terminal_rewards=[1, 2, 3], discount=0.9), "need a horizon"),
        (lambda: bandit_with(terminal_rewards=[1, 2], horizon=2), r"terminal_rewards has shape \[2\]"),
        (lambda: bandit_with(rewards=None, rewards_by_step=[[[0, 1]] * 3, [[0, None]] * 3]), "at all steps or at none"),
        (lambda: seasons().replace(horizon=6), "12 steps, but the horizon is 6"),
        (lambda: bandit_with(terminal_rewards=[1e15] * 3, horizon=50, discount=0.5), "so large that they would matter"),
        (lambda: seasons().transitions, "problem.transitions_by_step"),
        (lambda: rbjax.relax(seasons(), start="stationary"), "no stationary start"),
        (lambda: rbjax.relax(PLAIN.replace(budget_by_step=[1, 9, 1]), arms=5), r"budget_by_step\[1\] is 9"),
        (lambda: rbjax.Agent(seasons(), "whittle", 10), "transitions_by_step. Use lp_index"),
        (lambda: rbjax.Agent(seasons(), "ftva", 10), "Use id, lp_index or lp_update"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(rbjax.InputError, match=message):
        make()


def test_too_many_entries_are_refused_before_any_are_copied():
    huge = np.broadcast_to(np.eye(200)[:, None], (10_000, 200, 2, 200))
    with pytest.raises(rbjax.InputError, match="transitions_by_step has 800,000,000 entries"):
        rbjax.RestlessBandit(transitions_by_step=list(huge), rewards=np.zeros(200), budget=1)


def test_the_commands_take_the_keys(tmp_path, capsys):
    rbjax.save(seasons(), path := str(tmp_path / "seasons.json"))
    assert cli.run(["analyze", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["upper_bound"] == pytest.approx(6.310588, abs=1e-6)
    assert cli.run(["simulate", "three-state", "--budget", "3,0,2"]) == 2
    assert "budget_by_step" in capsys.readouterr().err
    assert cli.run(["simulate", "three-state", "--budget", "3", "--set", "budget_by_step=3,0"]) == 2
    assert "both give the budget" in capsys.readouterr().err
