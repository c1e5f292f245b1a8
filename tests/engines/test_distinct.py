"""The fast path for individuals must give the general path's records, bit for bit."""

from dataclasses import replace

import jax
import numpy as np
import pytest

import rbjax
from rbjax.engines import driver
from rbjax.engines.distinct import codes, engine
from rbjax.engines.distinct.engine import Individuals
from rbjax.engines.jobs import Job, Records, Wanted
from rbjax.engines.outputs import Histograms
from rbjax.engines.per_arm.engine import PerArmEngine
from rbjax.engines.worker import Worker
from rbjax.policies import ID, Priority
from rbjax.schedule import Schedule
from tests.support import assert_same_records, long, run_of

REPLICATIONS = range(3, 22)


def patients(arms, states=2, fraction=0.3, **options):
    source = rbjax.load("heterogeneous", arms=arms, states=states, actions=2, budgets=1)
    return rbjax.RestlessBandit(source.P, source.r, fraction, population="individuals", axes="sas", **options)


def scores(arms, states=2, decimals=12, shift=0.0):
    return Priority(scores=np.random.default_rng(1).random((arms, states)).round(decimals) - shift)


def with_unavailable_actions(arms):
    available = np.ones((arms, 3, 2), bool)
    available[::3, 1, 1] = False
    return patients(arms, 3, 0.8, available=available, constraint="at_most")


def timed(problem, **options):
    """With more steps than one call takes."""
    return problem.replace(horizon=21, start=[0.5] + [0] * (problem.states - 2) + [0.5], **options)


CASES = {
    "four budgets": lambda: (rbjax.load("heterogeneous", arms=203, states=5), "id", {}),
    "own order, all draw": lambda: (
        patients(77, 3),
        ID(shuffle=False, single_arm_policy=np.random.default_rng(2).random((77, 3)) * 0.6),
        {"start": 1},
    ),
    "too few ask": lambda: (patients(64, 20, 0.7), ID(single_arm_policy=np.tile(np.arange(20) < 13, (64, 1))), {}),
    "many states": lambda: (patients(64, 20), "whittle", {"start": "uniform"}),
    "few want it": lambda: (patients(203, constraint="at_most"), scores(203, shift=0.7), {}),
    "forced to act": lambda: (patients(203), scores(203, shift=0.9), {}),
    "all act": lambda: (patients(64, 20, 1.0), scores(64, 20), {}),
    "some ties": lambda: (patients(203), scores(203, decimals=4), {}),
    "many ties": lambda: (patients(203), scores(203, decimals=1), {"frames": (8, 9, 12)}),
    "one block": lambda: (patients(3, fraction=1 / 3), "whittle", {}),
    "unavailable": lambda: (with_unavailable_actions(77), "lp_index", {}),
    "id, horizon": lambda: (timed(rbjax.load("heterogeneous", arms=77, states=3, actions=3, budgets=2)), "id", {}),
    "id, discount": lambda: (timed(patients(77, 3), discount=0.9), "id", {}),
    "scores, horizon": lambda: (timed(patients(203)), scores(203, decimals=1), {}),
    "scores, endless discount": lambda: (patients(203).replace(discount=0.5, start="uniform"), "whittle", {}),
    "lp_index, horizon": lambda: (timed(patients(203)), "lp_index", {}),
    "lp_index, discount": lambda: (timed(patients(203, constraint="exactly"), discount=0.9), "lp_index", {}),
}


def records_of(run):
    worker, recipes = Worker.on_first_device(), run.engine.recipes([Job(run, REPLICATIONS)], Schedule())
    with jax.enable_x64(True):
        batches = [recipe.make(recipe.jobs, worker) for recipe in recipes]
        return type(batches[0]), Records.joined([driver.complete(batch)[0] for batch in batches])


LONG = (
    "too few ask",
    "all act",
    "many states",
    "some ties",
    "id, discount",
    "scores, endless discount",
    "lp_index, horizon",
)


@pytest.mark.parametrize("case", [long(case) if case in LONG else case for case in CASES])
def test_records_equal_the_general_paths(case, monkeypatch):
    # Small problems then have several blocks that overlap, and their earnings are collected on the way.
    monkeypatch.setattr(codes, "_ENTRIES_OF_A_BLOCK", 2**11)
    monkeypatch.setattr(engine, "_STEPS_BETWEEN_EARNINGS", 10)
    problem, policy, options = CASES[case]()
    frames = options.pop("frames", ())
    run = run_of(problem, policy, problem.types, "per_arm", steps=29, burn_in=11, **options)
    if frames:
        run = replace(run, windows=frames, wanted=(*run.wanted, Wanted("histograms", Histograms)))
    (path, fast), (_, general) = records_of(run), records_of(replace(run, engine=PerArmEngine()))
    assert path is Individuals
    assert len(np.unique(fast["payoffs"][:, 0, 0])) > 5
    assert_same_records(fast, general)


def test_a_code_that_an_arm_keeps_for_hundreds_of_steps_is_counted_in_full():
    """Most of these arms are never active, and some never leave their state."""
    stays = np.broadcast_to(np.eye(2)[:, None], (8, 2, 2, 2))
    moving = patients(56)
    transitions, rewards = np.concatenate([stays, moving.P]), np.concatenate([moving.r[:8], moving.r])
    problem = rbjax.RestlessBandit(transitions, rewards, 0.1, population="individuals", axes="sas")
    run = replace(run_of(problem, scores(64), 64, "per_arm", steps=700, burn_in=0, start=1), windows=(700,))
    (path, fast), (_, general) = records_of(run), records_of(replace(run, engine=PerArmEngine()))
    assert path is Individuals
    assert_same_records(fast, general)


@pytest.mark.parametrize("arms", [2, 5, 37])
def test_even_a_short_list_of_individuals_is_not_run_on_counts(arms):
    assert run_of(patients(arms), "myopic", arms, "auto").engine.name == "per_arm"
