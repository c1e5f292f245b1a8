"""What every engine owes, on each of its paths, for every built-in policy and every objective.

Compiling takes most of the time, so the cases have few shapes between them.
"""

import functools
import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

import rbjax
from rbjax.engines import choice, driver
from rbjax.engines.counts.batches import ChainBatch
from rbjax.engines.counts.engine import CountsEngine
from rbjax.engines.distinct.engine import DistinctEngine, Individuals
from rbjax.engines.hybrid import sizes
from rbjax.engines.hybrid.engine import HybridEngine
from rbjax.engines.hybrid.tail import Tails
from rbjax.engines.id_kernel.engine import IdKernelEngine, Tiles
from rbjax.engines.interface import Engine
from rbjax.engines.per_arm.engine import PerArm, PerArmEngine
from rbjax.policies import Controller, CountController, Priority, names
from tests import slow
from tests import timed_oracles as oracles
from tests.support import (
    NO_LOSS_SEEN,
    SIGMAS,
    assert_near,
    assert_same_records,
    bandit,
    fetched,
    mixed_bandit,
    run_of,
    tolerating,
)  # fmt: skip

pytestmark = tolerating(NO_LOSS_SEEN)


class Path(NamedTuple):
    """An engine, and the kind of batch that holds its single arms or, failing that, its counts."""

    engine: Engine
    batch: type


PATHS = {
    "kernel": Path(IdKernelEngine(), Tiles),
    "individuals": Path(DistinctEngine(), Individuals),
    "general": Path(PerArmEngine(), PerArm),
    "counts": Path(CountsEngine(), ChainBatch),
    "hybrid tiles": Path(HybridEngine(), Tiles),
    "hybrid tails": Path(HybridEngine(), Tails),
}
START = [0.45, 0.3, 0.25]
OBJECTIVES = {
    "long run": {},
    "horizon": {"horizon": 4, "start": START},
    "discount": {"horizon": 4, "discount": 0.9, "start": START},
    "endless discount": {"discount": 0.2, "start": START},
}
# Each with an N at which all outcomes can be listed.
PROBLEMS = {
    "identical": (bandit(7, alpha=0.5), 4),
    "individuals": (mixed_bandit("individuals"), 3),
    "kinds": (mixed_bandit("types"), 3),
    "coupled": (rbjax.instances.typed(2, 3, 3, 2, budget=0.25), 3),
    "two states": (bandit(3, 2), 4),  # FTVA's twins square the states.
    "three-state": (rbjax.load("three-state"), 5),  # Here the two set expansions earn different rewards.
    "adherence": (rbjax.load("adherence"), 5),  # It is locally stable, as two_set needs.
}
CHOSEN_SCORES = np.array([1.0, 1.0, -1.0])
RANKING = ["priority", "lp_index", "whittle", "myopic", "uniform_random"]
SOLVING = ["lp_update", "set_optimization", "two_set"]  # A program on the host, at each step.
ONLY_IN_THE_LONG_RUN = {
    "ftva": "two states",
    "set_expansion": "three-state",
    "set_expansion_lp_index": "three-state",
    "set_optimization": "three-state",
    "two_set": "adherence",
    "diffusion": "three-state",
}


class Rotating(CountController):
    """Favours state t mod 3 at step t, and then the states after it."""

    on_host = True

    def allocate(self, memory, counts, step):
        active = np.roll(np.diff(np.minimum(np.roll(counts, -step.time).cumsum(), step.budget), prepend=0), step.time)
        return np.stack([counts - active, active], axis=-1), memory


class RotatingArms(Controller):
    def act(self, memory, states, step):
        return step.top(-((states - step.time) % 3)), memory


class Case(NamedTuple):
    problem_name: str
    policy_name: str
    objective: str
    constraint: str = "at_most"

    @functools.cache  # noqa: B019
    def problem(self):
        problem, objective = PROBLEMS[self.problem_name][0], OBJECTIVES[self.objective]
        return problem.replace(**objective, **{"constraint": self.constraint} if problem.unit_cost else {})

    @property
    def arms(self):
        return PROBLEMS[self.problem_name][1]

    @property
    def policy(self):
        if self.policy_name == "priority":
            return Priority(scores=np.broadcast_to(CHOSEN_SCORES, self.problem().rewards.shape[:-1]))
        return RotatingArms() if self.policy_name == "rotating" else self.policy_name

    def orders(self):
        """Those in which the ID policy may serve the arms."""
        orders = list(itertools.permutations(range(self.arms)))
        return orders if self.problem().types > 1 else orders[:1]


def is_usual(path, case):
    """Whether the usual suite has it. That leaves out programs which differ little from those of another case."""
    if case.objective == "long run":
        return (case.problem_name, case.policy_name) in USUAL[path]
    over_time = ("id", "lp_index", "whittle", "rotating")
    if case.objective == "horizon":
        return path == "kernel" or (path == "counts" and case.policy_name == "lp_update" and case.problem().unit_cost)
    is_simplest = case.problem_name == USUAL[path][0][0]
    return case.objective == "discount" and is_simplest and case.policy_name in over_time


def variants(path, problem, policy):
    """The cases of one policy on one path. Over time each constraint has its own program, so it gets one objective."""
    strictest = "exactly" if problem != "coupled" and policy != "passive" else "at_most"
    pairs = [("long run", "at_most"), ("long run", strictest)] * (policy != "rotating")
    pairs += [("horizon", "at_most"), ("discount", strictest)] * (policy not in ONLY_IN_THE_LONG_RUN)
    pairs += [("endless discount", "at_most")] * (policy in ("id", "random_tiebreak") and problem != "coupled")
    for objective, constraint in dict.fromkeys(pairs):
        case = Case(problem, policy, objective, constraint)
        yield pytest.param(
            path, case, marks=[pytest.mark.long] * (not is_usual(path, case)), id="-".join([path, *case])
        )


ON_COUNTS = [
    *[("identical", policy) for policy in ("random_tiebreak", *RANKING, "lp_update", "passive")],
    *[(problem, policy) for policy, problem in ONLY_IN_THE_LONG_RUN.items()],
    ("kinds", "lp_index"),
    ("coupled", "random_tiebreak"),
    ("coupled", "lp_update"),
]
RUNS = {
    "kernel": [("identical", "id")],
    "individuals": [("individuals", policy) for policy in ("id", *RANKING)],
    "general": [
        *ON_COUNTS,
        *[("identical", policy) for policy in ("id", "round_robin", "rotating")],
        ("coupled", "id"),
    ],
    "counts": ON_COUNTS,
    "hybrid tiles": [("identical", "id")],
    "hybrid tails": [("kinds", "id"), ("coupled", "id")],
}
USUAL = RUNS | {
    "individuals": [("individuals", policy) for policy in ("id", "whittle", "myopic")],
    "general": [
        *[("identical", policy) for policy in ("id", "random_tiebreak", "lp_index", "whittle", "round_robin")],
        ("coupled", "id"),
        ("coupled", "random_tiebreak"),
    ],
    "counts": [
        *[("identical", policy) for policy in ("random_tiebreak", *RANKING, "lp_update")],
        ("two states", "ftva"),
        ("three-state", "set_expansion"),
    ],
    "hybrid tails": [("coupled", "id")],
}


def test_every_engine_and_built_in_policy_is_in_the_contract():
    assert {path.engine for path in PATHS.values()} == set(choice.ENGINES)
    assert {policy for _, policy in RUNS["general"]} >= names.BUILT_IN.keys()


def scores_of(case):
    """[M, S]."""
    problem = case.problem()
    if case.policy_name == "whittle":
        return rbjax.indices.whittle(problem.P, problem.r, problem.discount or 1, axes="sas").values
    scores = {"priority": CHOSEN_SCORES, "myopic": problem.r[..., 1] - problem.r[..., 0], "uniform_random": 0}
    return np.broadcast_to((scores | {"passive": -1})[case.policy_name], problem.r.shape[:2])


def rules_of(case, problem, kinds):
    """The policy's definition, as rules of which each replication draws one."""
    name, arms = case.policy_name, case.arms
    if name == "rotating":
        return [lambda t, states: oracles.by_scores(problem, kinds, 3 - (np.arange(3)[None] - t) % 3)(t, states)]
    if name in ("round_robin", "lp_update"):
        return [getattr(oracles, name)(problem, kinds)]
    if name not in ("id", "random_tiebreak", "lp_index"):
        return [oracles.by_scores(problem, kinds, scores_of(case))]
    budgets = [oracles.budget(problem, kinds) / arms] if problem.unit_cost else problem.budgets_per_arm
    _, y, prices = oracles.fluid_program(problem, np.outer(np.bincount(kinds) / arms, START), problem.horizon, budgets)
    if name == "lp_index":
        return [oracles.lp_index(problem, kinds, y, prices)]
    orders = [[order] for order in case.orders()] if name == "id" else [list(itertools.permutations(range(arms)))]
    return [oracles.in_order(problem, kinds, oracles.single_arm_policy(problem, y, prices), each) for each in orders]


@functools.cache
def rewards_by_step(case):
    """By brute force, or None where no oracle knows the policy."""
    if (case.problem_name, case.policy_name) == ("coupled", "lp_update"):
        return None
    problem = case.problem().replace(horizon=case.problem().steps)
    kinds = problem.arm_types(case.arms).tolist()
    starts = oracles.starts_from(problem, kinds, START)
    return np.mean(
        [oracles.rewards_by_step(problem, kinds, starts, each) for each in rules_of(case, problem, kinds)], 0
    )


@functools.cache
def true_reward(case):
    """By brute force, or else from `exact_reward`, which tests/policies/test_against_oracles.py checks."""
    problem = case.problem()
    if problem.is_timed and rewards_by_step(case) is not None:
        return problem.weights @ rewards_by_step(case)
    if case.policy_name == "id":
        policy = rbjax.relax(problem).single_arm_policy
        return np.mean([slow.id_reward(problem, policy, case.arms, [order]) for order in case.orders()])
    if case.policy_name == "round_robin":
        return slow.round_robin_reward(problem, case.arms)
    return rbjax.exact_reward(problem, case.policy, case.arms)


@pytest.fixture
def batches(path, monkeypatch):
    """Leaves only the path's engine to choose from, and lists the batches that are run."""
    seen, complete = [], driver.complete
    monkeypatch.setattr(choice, "ENGINES", (PATHS[path].engine,))
    monkeypatch.setattr(driver, "complete", lambda batch: seen.append(batch) or complete(batch))
    return seen


def assert_took(path, batches):
    assert {type(getattr(batch, "tail", batch)) for batch in batches} == {PATHS[path].batch}


def assert_keeps_its_budgets(batch):
    """In each of a few steps. The last window has two, or the run would need a program of its own."""
    problem, run = batch.setup.problem, replace(batch.run, burn_in=0, windows=(1, 1, 2))
    weights = np.add.reduceat((problem.discount or 1) ** np.arange(4), [0, 1, 2])
    spent = fetched(run, batch.count, threads=1)["payoffs"][..., 1:] / weights[:, None]
    limits = np.floor(problem.budgets(run.arms) + 1e-9) if problem.unit_cost else problem.budgets(run.arms)
    assert (spent <= limits + 1e-9).all()
    assert problem.constraint == "at_most" or (spent >= limits - 1e-9).all()


@pytest.mark.parametrize(
    ("path", "case"), [case for path, runs in RUNS.items() for run in runs for case in variants(path, *run)]
)
def test_a_tiny_case_earns_its_true_reward_within_its_budgets(path, case, batches):
    problem, truth = case.problem(), true_reward(case)
    replications = 32 if case.policy_name in SOLVING else 256
    long_run = {"replications": replications, "steps": 300, "burn_in": 60, "start": "stationary"}
    timed = {"replications": 1024 if path == "individuals" or case.policy_name in SOLVING else 4096}
    result = rbjax.simulate(problem, case.policy, case.arms, **timed if problem.is_timed else long_run)
    assert_took(path, batches)
    assert_near(result.reward, truth)
    assert_near(result.plain_reward, truth)
    if problem.is_timed:
        assert problem.weights @ result.reward_by_step == pytest.approx(result.reward.mean, abs=1e-10)
    if problem.is_timed and rewards_by_step(case) is not None:
        # Where the steps weigh almost nothing, the LP leaves the policy open.
        errors = abs(result.reward_by_step - rewards_by_step(case))
        assert (errors <= SIGMAS * result.reward_by_step_se + 1e-12)[:4].all()
    if problem.types > 1:
        assert result.reward_by_type @ problem.type_counts(case.arms) == pytest.approx(
            result.plain_reward.mean * case.arms
        )
    assert_keeps_its_budgets(batches[0])


@pytest.mark.long
@pytest.mark.parametrize(("objective", "constraint"), [("horizon", "at_most"), ("discount", "exactly")])
@pytest.mark.parametrize("policy", ["random_tiebreak", *RANKING, "lp_update", "rotating"])
def test_exact_reward_over_time_is_that_of_brute_force(policy, objective, constraint):
    case = Case("identical", policy, objective, constraint)
    exact = rbjax.exact_reward(case.problem(), Rotating() if policy == "rotating" else case.policy, case.arms)
    assert exact == pytest.approx(true_reward(case), abs=1e-9)


# With arms enough for several blocks, or for a bulk.
LARGER = {
    "kernel": [(bandit(1), "id", 77)],
    "individuals": [(rbjax.load("heterogeneous", arms=77, states=3, actions=3, budgets=2), "id", 77)],
    "general": [(bandit(1), "random_tiebreak", 77), (PROBLEMS["coupled"][0], "id", 77)],
    "counts": [(bandit(1), "random_tiebreak", 10**6)],
    "hybrid tiles": [(bandit(1), "id", 10**4)],
    "hybrid tails": [(PROBLEMS["coupled"][0], "id", 1000)],
}
COUNT = 27  # On up to three threads, that is enough for the fast path for individuals.


def larger(usual=(), paths=PATHS, objectives=("long run", "discount")):
    """Parametrises a test by `path` and `larger_run`. It is long unless its path and objective are `usual`."""
    cases = [
        pytest.param(
            path,
            (*case, objective),
            marks=[pytest.mark.long] * ((path, objective) not in usual),
            id=f"{path}-{case[1]}-{objective}",
        )
        for path in paths
        for case in LARGER[path]
        for objective in objectives
    ]
    return pytest.mark.parametrize(("path", "larger_run"), cases, indirect=["larger_run"])


@pytest.fixture
def larger_run(request, batches):
    problem, policy, arms, objective = request.param
    return run_of(problem.replace(**OBJECTIVES[objective]), policy, arms, "auto", steps=25, burn_in=4)


def assert_same_in_any_batches_and_calls(run, monkeypatch):
    usual, calls = fetched(run, COUNT, threads=1), driver._calls
    assert len(np.unique(usual["payoffs"][:, 0, 0])) > 10
    assert not np.array_equal(fetched(replace(run, seed=1), COUNT, threads=1)["payoffs"], usual["payoffs"])
    for count, threads in ((COUNT, 3), (19, 2)):
        assert_same_records(fetched(run, count, threads=threads), usual.between(0, count))

    def short_calls(batch, phase):
        batch.longest = min(batch.longest, 3)
        return calls(batch, phase)

    monkeypatch.setattr(driver, "_calls", short_calls)
    assert_same_records(fetched(run, COUNT, threads=1), usual)


@larger(usual=[*itertools.product(PATHS, ["long run"]), ("kernel", "discount"), ("hybrid tails", "discount")])
def test_batches_and_the_length_of_calls_change_no_record(path, larger_run, batches, monkeypatch):
    assert_same_in_any_batches_and_calls(larger_run, monkeypatch)
    assert_took(path, batches)


@larger(usual=list(itertools.product(["kernel", "general", "hybrid tails"], ["long run"])))
def test_the_schedule_for_a_gpu_changes_no_record(larger_run):
    assert_same_records(fetched(larger_run, COUNT, "gpu"), fetched(larger_run, COUNT, threads=1))


@larger(paths=["hybrid tiles", "hybrid tails"])
def test_neither_does_where_the_bulks_widen_at_steps_of_their_own(larger_run, batches, monkeypatch):
    monkeypatch.setattr(sizes, "MARGIN", 1)
    on_a_gpu, usual = fetched(larger_run, COUNT, "gpu"), fetched(larger_run, COUNT, threads=1)
    assert len(np.unique(batches[-1].bulk.held)) > 2
    assert_same_records(on_a_gpu, usual)
    assert_same_in_any_batches_and_calls(larger_run, monkeypatch)


@larger(objectives=["long run"])
def test_the_code_that_users_get_gives_the_records_of_that_which_tests_run(larger_run, request):
    hasty = fetched(larger_run, COUNT, threads=1)
    request.getfixturevalue("careful_compiling")
    assert_same_records(fetched(larger_run, COUNT, threads=1), hasty)
