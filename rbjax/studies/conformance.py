"""A check for the policies that users write."""

import math
import warnings
from collections.abc import Iterable
from functools import partial

import numpy as np

from rbjax import instances
from rbjax.engines import choice
from rbjax.errors import InputError, ResultWarning
from rbjax.estimation.estimates import Estimate, estimate
from rbjax.policies.names import PolicyLike, labelled_policies
from rbjax.problems.model import CONSTRAINTS, Problem
from rbjax.studies.cells import Cell, all_cells, instances_of
from rbjax.studies.simulation import simulate
from rbjax.studies.traces import curves_alone

_LEVEL = 1e-6
_REPLICATIONS = 128
_STEPS = 60


def check_policy(
    policy: PolicyLike, problem: Problem | None = None, arms: Iterable[int] = (1, 37), *, seed: int = 0
) -> None:
    """Raises InputError unless the policy keeps its shapes and the budgets, and all engines agree on it.

    Args:
        policy: A policy or its name, as in `simulate`.
        problem: What to try it on. By default it is a random problem, under both constraints.
        arms: The values of N to try.
        seed: Decides every random draw.

    Example:
        >>> rbjax.check_policy("myopic", rbjax.load("three-state"), arms=[5])
    """
    for one in [problem] if problem else [instances.dirichlet(4, constraint=kind) for kind in CONSTRAINTS]:
        sizes = np.minimum(np.array(arms), one.types if one.has_individuals else math.inf)
        for cell in all_cells(instances_of(one), labelled_policies([policy]), sizes):
            _check_cell(cell, seed)


def _check_cell(cell: Cell, seed: int) -> None:
    # A replication that is stepped alone has no padding, so it shows if padding matters.
    seeds = range(seed + 1, seed + 1 + _REPLICATIONS)
    problem = cell.problem
    weights = problem.weights if problem.is_timed else np.ones(1)
    steps = None if problem.is_timed else _STEPS
    setup, lengths = cell.setup("uniform"), (steps or 1,) * len(weights)
    alone = [curves_alone(setup, cell.arms, each, lengths)["reward"] for each in seeds]
    expected = estimate(alone @ weights, floor=1e-9 * problem.reward_size)
    run = partial(simulate, start="uniform", steps=steps, burn_in=0, replications=_REPLICATIONS, seed=seed)
    for engine in dict.fromkeys(each.name for each in choice.ENGINES if not each.obstacle(setup, cell.arms)):
        with warnings.catch_warnings(action="ignore", category=ResultWarning):
            got = run(problem, cell.policy, cell.arms, engine=engine).plain_reward
        if Estimate(got.mean - expected.mean, math.hypot(got.se, expected.se), got.dof).differs_from_zero(_LEVEL):
            raise InputError(
                f"With N = {cell.arms}, {cell.policy_label} earns {got} on the {engine} engine, but {expected} "
                "when its arms are stepped alone. Use step.arms and step.present, not the length of states, "
                "which engines pad."
            )
