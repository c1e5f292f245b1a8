"""The long-run average reward per arm. Every measured step counts alike, after a burn-in."""

import numpy as np

from rbjax.engines.jobs import Run
from rbjax.engines.poisson import PoissonSolution
from rbjax.engines.setup import Setup
from rbjax.objectives import lengths, measuring
from rbjax.objectives.bounds import bounding_problem
from rbjax.objectives.interface import Asking, Measurement, Objective
from rbjax.objectives.settings import Settings
from rbjax.relaxation.chains import under
from rbjax.relaxation.solution import Relaxation, relax

_SETTLING_STEPS, _SETTLED = 1000, 1e-12


class LongRun(Objective):
    """Bounded by the stationary LP, and checked for convergence."""

    def bound(self, setup: Setup, arms: int) -> Relaxation:
        return relax(bounding_problem(setup, arms))

    def solve_values(self, setup: Setup) -> PoissonSolution:
        return PoissonSolution.of(setup.problem, setup.policy_at(0))

    def planned_path(self, setup: Setup) -> np.ndarray:
        if not setup.start.is_stationary:
            return np.zeros((0, *setup.start.distribution.shape))
        path, moves = [setup.start.distribution], under(setup.policy_at(0), setup.problem.P)
        while len(path) < _SETTLING_STEPS:
            following = np.einsum("ms,mst->mt", path[-1], moves)
            if np.abs(following - path[-1]).sum(axis=1).max() <= _SETTLED:
                break
            path.append(following)
        return np.array(path)

    def first_run(self, setup: Setup, arms: int, settings: Settings) -> Run:
        return lengths.first_run(setup, arms, settings)

    def measure(self, run: Run, bound: float, settings: Settings) -> Asking[Measurement]:
        return measuring.measure(run, bound, settings)
