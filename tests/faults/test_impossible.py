"""A result that cannot be true is an error, and one that is merely lucky is not."""

from dataclasses import replace

import numpy as np
import pytest

import rbjax
from rbjax.engines import driver
from rbjax.engines.jobs import Records
from rbjax.estimation.totals import TimedSamples
from rbjax.objectives.impossible import require_possible
from rbjax.objectives.long_run import LongRun
from rbjax.objectives.total import Total
from tests.faults.problems import bandit_of
from tests.support import NO_LOSS_SEEN, UNSETTLED, fetched, run_of, tolerating

pytestmark = tolerating(NO_LOSS_SEEN, *UNSETTLED)
TIMED = {"horizon": 5, "start": [0.7, 0.3, 0]}
LONG_RUN = {"start": "stationary", "steps": 100}
both_objectives = pytest.mark.parametrize("objective", [TIMED, LONG_RUN], ids=["timed", "long run"])


def simulate(objective, arms=1000, replications=16, **options):
    problem = rbjax.load("three-state").replace(**options)
    return rbjax.simulate(problem, "whittle", arms, engine="counts", replications=replications, **objective)


def spoil_records(monkeypatch, **factors):
    """Has the engines multiply the records of these names."""
    complete = driver.complete

    def spoilt(records):
        return Records(records | {name: records[name] * factor for name, factor in factors.items()})

    monkeypatch.setattr(driver, "complete", lambda batch: list(map(spoilt, complete(batch))))


@pytest.mark.parametrize(
    ("objective", "kind", "share"), [(TIMED, Total, 1e-4), (LONG_RUN, LongRun, 0.05)], ids=["timed", "long run"]
)
def test_a_reward_above_a_wrong_bound_is_an_error(monkeypatch, objective, kind, share):
    reward, bound = simulate(objective, 10**7, replications=64).reward.mean, kind.bound
    monkeypatch.setattr(kind, "bound", lambda *given: replace(bound(*given), upper_bound=reward * (1 - share)))
    with pytest.raises(rbjax.Impossible, match="clearly above the bound"):
        simulate(objective, 10**7, replications=64)


@both_objectives
@pytest.mark.parametrize(("constraint", "factor"), [("at_most", 1.5), ("exactly", 1 + 1e-9), ("exactly", 1 - 1e-9)])
def test_a_broken_budget_is_an_error(monkeypatch, objective, constraint, factor):
    spoil_records(monkeypatch, payoffs=[1, factor])
    with pytest.raises(rbjax.Impossible, match=r"replication 0 spends .* of budget 0"):
        simulate(objective, constraint=constraint)


def test_totals_of_too_few_arms_are_an_error_in_their_row(monkeypatch):
    spoil_records(monkeypatch, payoffs=1e-3, martingales=1e-3)
    with pytest.warns(rbjax.ResultWarning, match="cannot be true"):
        study = rbjax.study(rbjax.load("three-state", **TIMED), "whittle", 10**6, constraint="at_most", replications=16)
    assert study.table.status[0] == "error"
    assert np.isnan(study.table.reward[0])


@pytest.mark.parametrize("prize", [1, -1e9])
def test_skewed_rewards_in_two_replications_raise_no_alarm(prize):
    """Acting changes nothing, so the bound is the expected reward, and many pairs are above it with no spread."""
    chance = 0.9 if prize > 0 else 0.01
    problem = bandit_of([[[1 - chance, chance]] * 2] * 2, [[0, 0], [prize, prize]], 0.5).replace(horizon=2, start=0)
    run = run_of(problem, "whittle", 2, "counts", steps=2)
    found = fetched(run, 1000)
    pairs = [TimedSamples(run, found.between(first, first + 2), True) for first in range(0, 1000, 2)]
    for samples in pairs:
        require_possible(samples, chance * prize)
    assert sum(each.rewards.min() == each.rewards.max() > chance * prize for each in pairs) > 250


def test_a_lucky_start_is_a_failure_to_converge():
    problem = bandit_of([[[0.99, 0.01]] * 2, [[0.01, 0.99]] * 2], [[1, 1], [0, 0]], 0.5)
    result = rbjax.simulate(problem, "whittle", 10**9, start=0, burn_in=0, steps=400, replications=16)
    assert result.convergence == "failed"
    assert result.reward.mean == pytest.approx(0.5 + 25 / 400, rel=1e-3)
