"""A check for the policies that users write."""

import math
import warnings
from typing import Any

import numpy as np

from rbjax import instances
from rbjax.errors import InputError, ResultWarning
from rbjax.estimation.estimates import Estimate, estimate
from rbjax.policies.ranked import RankedRule
from rbjax.problems.model import Problem
from rbjax.studies import cells as grid
from rbjax.studies.running import simulate
from rbjax.studies.traces import trace

_LEVEL = 1e-6
_STEPS, _REPLICATIONS = 60, 128


def check_policy(policy: Any, problem: Problem | None = None, arms: Any = (1, 37), *, seed: int = 0) -> None:
    """Raises InputError unless the policy keeps its shapes and the budgets, and all engines agree on it.

    Without a `problem`, a random one is tried under both constraints.
    """
    given = [problem] if problem else [instances.dirichlet(4, constraint=kind) for kind in ("at_most", "exactly")]
    for one in given:
        most = one.types if one.population == "individuals" else math.inf
        cells = grid.cells({one.name: one}, grid.labelled_policies([policy]), np.minimum(arms, most))
        for cell in cells:
            options: dict[str, Any] = {"start": "uniform", "steps": _STEPS}
            # Stepping the arms one replication at a time has no padding, so it shows if padding matters.
            alone = [
                trace(one, cell.policy, cell.arms, frames=1, seed=seed + 1 + i, **options) for i in range(_REPLICATIONS)
            ]
            expected = estimate(np.array([run.reward[0] for run in alone]), floor=1e-9 * one.reward_size)
            ranked = isinstance(cell.setup("uniform").controller, RankedRule)
            for engine in ["per_arm", "counts"][: 1 + ranked]:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", ResultWarning)
                    got = simulate(
                        one,
                        cell.policy,
                        cell.arms,
                        engine=engine,
                        burn_in=0,
                        replications=_REPLICATIONS,
                        seed=seed,
                        **options,
                    ).plain_reward
                if Estimate(got.mean - expected.mean, math.hypot(got.se, expected.se), got.dof).differs_from_zero(
                    _LEVEL
                ):
                    raise InputError(
                        f"With N = {cell.arms}, {cell.policy_label} earns {got} on the {engine} engine, but {expected} "
                        "when its arms are stepped alone. Use step.arms and step.present, not the length of states, "
                        "which engines pad."
                    )
