"""Input that could be misread in silence."""

import json

import jax
import numpy as np
import pytest

import rbjax
from rbjax import cli, indices
from rbjax.policies import Myopic, Priority
from tests.faults.problems import bandit_of
from tests.support import UNSETTLED, bandit, long, tolerating

ONE_STEP = {"steps": 1, "burn_in": 0, "replications": 4}
BY_ACTION = {"transitions": [[[0.9, 0.1], [0.2, 0.8]], [[0.5, 0.5], [0.1, 0.9]]], "rewards": [[0, 0], [1, 1]]}
BY_ACTION |= {"budget_fraction": 0.2}


@pytest.mark.parametrize(("start", "arms"), [([0, 0, 1], [3, 4]), ([0, 0, 1], [4, 3]), ([0, 1, 0, 0], [100, 4, 9])])
def test_a_start_with_two_meanings_in_one_study_is_refused(start, arms):
    with pytest.raises(rbjax.InputError, match=f"each arm's state at N = {len(start)}, but a distribution"):
        rbjax.study(bandit(0, len(start)), "id", arms, start=start)


@tolerating(*UNSETTLED, "too rare")
@pytest.mark.parametrize("arms", [[3, 4], [4, 3]])
def test_a_distribution_has_one_meaning_at_every_size(arms):
    problem = bandit_of(bandit().transitions, np.outer([0, 1, 2], [1, 1]), 0.4)
    assert rbjax.study(problem, "id", arms, start=[0.0, 0.0, 1.0], **ONE_STEP).table.reward.tolist() == [2, 2]


def with_first_row(row):
    transitions = np.full((len(row), 2, len(row)), 1 / len(row))
    transitions[0, 1] = row
    return bandit_of(transitions, np.zeros((len(row), 2)), 0.5)


@pytest.mark.parametrize(
    "row", [[0.999, 0], [0.998, 0.001], [0.02] * 49 + [0], [0.999999, 0], [1, 0.0004], [0.33] * 3, [0.95, 0.048]]
)
def test_a_row_that_rounding_may_have_changed_is_named(row):
    with pytest.raises(rbjax.InputError, match=r"transitions\[0\]\[1\] sums to"):
        with_first_row(row)


@pytest.mark.parametrize("row", [[0.333] * 3, [0.143] * 7, [0.9, 0.099], np.float32([0.9999, 0.0001]), [0.502, 0.503]])
def test_harmless_rounding_is_normalised(row):
    assert with_first_row(row).transitions[0, 1] == pytest.approx(np.divide(row, sum(row)))


def test_two_states_need_their_axes():
    with pytest.raises(rbjax.InputError, match=r"\[\[0.9, 0.1\], \[0.5, 0.5\]\].*\[\[0.9, 0.1\], \[0.2, 0.8\]\]"):
        rbjax.RestlessBandit(**BY_ACTION)
    with pytest.raises(rbjax.InputError, match="read in two ways"):
        indices.whittle(BY_ACTION["transitions"], BY_ACTION["rewards"])
    by_action, by_state = (rbjax.RestlessBandit(**BY_ACTION, axes=axes) for axes in ("ass", "sas"))
    assert [rbjax.relax(each).upper_bound for each in (by_action, by_state)] == pytest.approx([0.6, 0.4])
    given = indices.whittle(BY_ACTION["transitions"], BY_ACTION["rewards"], axes="ass")
    assert given.values.tolist() == indices.whittle(by_action.transitions, by_action.rewards).values.tolist()
    with pytest.raises(rbjax.InputError, match="read in two ways"):
        indices.whittle(by_action.transitions.swapaxes(0, 1), by_action.rewards)


def test_as_many_actions_as_states_need_their_axes_for_any_number_of_kinds():
    base = rbjax.instances.typed(2, 3, 3, 2)
    arguments = (base.P.swapaxes(1, 2), base.r, base.c, base.budgets_per_arm)
    with pytest.raises(rbjax.InputError, match="kind 0's passive matrix"):
        rbjax.WeaklyCoupledMDP(*arguments, population="types")
    assert rbjax.WeaklyCoupledMDP(*arguments, population="types", axes="ass").fingerprint == base.fingerprint


def test_axes_are_not_needed_where_both_readings_agree():
    assert rbjax.RestlessBandit([[[1, 0], [0.5, 0.5]], [[0.5, 0.5], [0, 1]]], np.eye(2), 0.5).states == 2


def test_a_typed_file_without_axes_is_refused_with_both_readings(tmp_path, capsys):
    (path := tmp_path / "typed.json").write_text(json.dumps(BY_ACTION))
    assert cli.run(["analyze", str(path), "--json"]) == 2
    err = capsys.readouterr().err
    assert "[[0.9, 0.1], [0.5, 0.5]]" in err and "[[0.9, 0.1], [0.2, 0.8]]" in err and "--axes" in err
    assert cli.run(["instances", str(path), "--axes", "ass", "--out", str(tmp_path / "new.json")]) == 0
    assert json.loads((tmp_path / "new.json").read_text())["axes"] == "sas"
    assert rbjax.relax(rbjax.load(tmp_path / "new.json")).upper_bound == pytest.approx(0.6)


@pytest.mark.parametrize("arm", [rbjax.load("adherence"), bandit(3, 3)])
def test_myopic_looks_one_step_ahead_where_the_action_earns_nothing_now(arm):
    problem = bandit_of(arm.transitions, arm.rewards[:, [0, 0]], 0.2, "exactly")
    ahead = (problem.transitions[:, 1] - problem.transitions[:, 0]) @ problem.rewards[:, 0]
    assert Myopic().state_scores(problem) == pytest.approx(ahead)
    myopic, looking, blind = (
        rbjax.exact_reward(problem, policy, 10) for policy in ("myopic", Priority(scores=ahead), "uniform_random")
    )
    assert myopic == pytest.approx(looking)
    assert myopic > blind + 1e-3


@pytest.mark.parametrize(("shape", "arms"), [((2, 3, 3, 2), 10**5), long((3, 4, 2, 3), 3 * 10**5)])
def test_feasible_agrees_with_the_true_costs_on_many_arms(shape, arms):
    problem = rbjax.instances.typed(*shape)
    environment, agent = rbjax.Environment(problem, arms), rbjax.Agent(problem, "id", arms)
    state, feasible, verdicts = environment.reset(jax.random.key(0)), jax.jit(environment.feasible), []
    for _ in range(10):
        actions = agent.act(states := np.asarray(state.states))
        assert feasible(state, actions)
        actions[np.flatnonzero(actions == 0)[:3]] = 1
        spent = problem.costs[:, agent.types, states, actions].sum(axis=1)
        verdicts.append(bool(feasible(state, actions)))
        assert verdicts[-1] == (spent <= problem.budgets(arms)).all()
        state = environment.step(state, actions)[0]
    assert not all(verdicts)
