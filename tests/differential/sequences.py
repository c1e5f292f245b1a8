"""Seeded random sequences of calls on shared problems, policies and folders. Each must give what fresh ones give."""

import contextlib
import math
import warnings
from dataclasses import dataclass
from unittest import mock

import jax.numpy as jnp
import numpy as np

import rbjax
from rbjax import programs
from rbjax.memo import Memo
from rbjax.policies import Controller, CountController, Priority
from rbjax.theory import slack_bounds
from tests.differential.cases import one_of

# What users edit between calls.
EDITED = {"favourite": 0}
_POLICIES = ("id", "whittle", "lp_index", "random_tiebreak", "priority", "reads_a_global")
_SLOW_POLICIES = ("lp_update", "on_host")
_CHANGES = (
    {"horizon": 3},
    {"horizon": 4},
    {"horizon": math.inf, "discount": 1},
    {"discount": 0.05},
    {"start": [0.7, 0.3, 0]},
    {"start": [0.2, 0.3, 0.5]},
    {"start": "uniform"},
    {"start": 2},
    {"draw_start": True},
    {"budget_fraction": 0.25},
    {"budget": 4},
    {"constraint": "exactly"},
    {"rewards": [[0, 1], [0.5, 0.25], [1, 2]]},
)


class ReadsAGlobal(Controller):
    def act(self, memory, states, step):
        return step.top(jnp.asarray(np.arange(3 * 10**4) % 3 == EDITED["favourite"])[states]), memory


class OnHost(CountController):
    on_host = True

    def allocate(self, memory, counts, step):
        rolled = np.roll(counts, -EDITED["favourite"])
        active = np.roll(np.diff(np.minimum(rolled.cumsum(), step.budget), prepend=0), EDITED["favourite"])
        return np.stack([counts - active, active], axis=-1), memory


class WatchesAGlobal(rbjax.Observer):
    def init(self, states, step):
        return 0

    def update(self, memory, move, step):
        return memory + (move.states == EDITED["favourite"]).sum()


@dataclass(frozen=True)
class Recipe:
    """How a problem was made: from that seed, and then by these changes in turn."""

    seed: int
    changes: tuple = ()

    def problem(self):
        problem = rbjax.instances.dirichlet(3, self.seed, constraint="at_most").replace(horizon=3, start=[0.7, 0.3, 0])
        for change in self.changes:
            problem = problem.replace(**_CHANGES[change])
        return problem


def _policy(name):
    own = {"reads_a_global": ReadsAGlobal, "on_host": OnHost, "priority": lambda: Priority(order=[2, 0])}
    return own[name]() if name in own else rbjax.policies.names.resolve(name)


def _lengths(problem):
    return {} if problem.is_timed else {"steps": 8, "burn_in": 2}


def _simulate(problem, policy, sizes, options, folder):
    result = rbjax.simulate(problem, policy, sizes[0], **options, **_lengths(problem))
    return [result.rewards, result.reward.mean, result.reward.se, result.upper_bound]


def _study(problem, policy, sizes, options, folder):
    """It is saved with none of its figures, which take longer than all the rest."""
    record = WatchesAGlobal() if options["seed"] and max(sizes) <= 20 else None
    with mock.patch.object(rbjax.Study, "export"):
        study = rbjax.study(problem, policy, sizes, out=folder, record=record, **options, **_lengths(problem))
    study = rbjax.load_study(folder) if folder else study
    return [*study.rewards, study.recorded, study.table[["reward", "reward_se", "upper_bound"]].to_numpy(float)]


def _trace(problem, policy, sizes, options, folder):
    trace = rbjax.trace(problem, policy, sizes[0], steps=3, replications=options["replications"], seed=options["seed"])
    return [trace.reward, trace.histogram]


def _exact(problem, policy, sizes, options, folder):
    return [rbjax.exact_optimum(problem, 4 + options["seed"]), rbjax.exact_reward(problem, "myopic", 5)]


def _slack(problem, policy, sizes, options, folder):
    found = slack_bounds.bounds(slack_bounds.in_the_limit(problem), slack_bounds.Effort(options["seed"], 0.1, 1e8, 1))
    return [found.case, found.low.mean, found.notes]


def _relax(problem, policy, sizes, options, folder):
    solution = rbjax.relax(problem, arms=sizes[0])
    return [solution.upper_bound, solution.y, solution.single_arm_policy, solution.prices]


def _act(problem, policy, sizes, options, folder):
    agent = rbjax.Agent(problem, policy, 10, seed=options["seed"])
    return [agent.act(np.arange(10) % 3) for _ in range(2)]


def _outcome(call, *arguments):
    """The numbers, or the refusal."""
    try:
        return call(*arguments)
    except rbjax.InputError as error:
        return [str(error)]


def _spoil(found):
    """Users may write into the arrays that they were given, unless those are read-only."""
    for array in found:
        if isinstance(array, np.ndarray) and array.flags.writeable:
            array[...] = 7


def check_sequence(seed, calls, folder):
    """Returns how many of the calls gave numbers."""
    random = np.random.default_rng([4, seed])
    names = [*random.choice(_POLICIES, 2, replace=False), *[one_of(random, *_SLOW_POLICIES)] * (seed % 4 == 3)]
    first, answered = Recipe(seed), 0
    problems, policies = {first: first.problem()}, {name: _policy(name) for name in names}
    for _ in range(calls):
        recipe, name = one_of(random, *problems), one_of(random, *names)
        if random.random() < 0.25:
            change = int(random.integers(len(_CHANGES)))
            parent, recipe = recipe, Recipe(seed, (*recipe.changes, change))
            problems[recipe] = problems[parent].replace(**_CHANGES[change])
        sizes = [10, 20, *[1000, 10**6] * (name not in ("reads_a_global", "id")), *[10**5, 10**6] * (name == "id")]
        options = {"replications": one_of(random, 8, 16), "seed": one_of(random, 0, 1), "progress": False}
        given = (random.choice(sizes, one_of(random, 1, 2), replace=False).tolist(), options)
        call = one_of(random, _simulate, _simulate, _study, _study, _study, _trace, _exact, _slack, _relax, _act)
        out = folder / str(list(problems).index(recipe))
        with mock.patch.dict(EDITED, favourite=one_of(random, 0, 0, 2)), _quietly():
            shared = _outcome(call, problems[recipe], policies[name], *given, out)
            with _no_programs() if name in ("reads_a_global", "lp_update") else contextlib.nullcontext():
                fresh = _outcome(call, recipe.problem(), _policy(name), *given, None)
        np.testing.assert_equal(shared, fresh, f"{call.__name__}({recipe}, {name}, {given})")
        answered += not isinstance(shared[0], str)
        _spoil(shared)
    return answered


def _quietly():
    return warnings.catch_warnings(action="ignore", category=rbjax.ResultWarning)


def _no_programs():
    """For a policy whose programs hold more than their shapes, the fresh call compiles its own."""
    return mock.patch.object(programs, "PROGRAMS", Memo())
