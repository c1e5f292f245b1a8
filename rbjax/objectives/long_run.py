"""The long-run average reward per arm. Every measured step counts alike, after a burn-in."""

from rbjax.engines.jobs import Run
from rbjax.engines.measures import PoissonSolution
from rbjax.engines.setup import Setup
from rbjax.objectives import lengths, measuring
from rbjax.objectives.bounds import bounding_problem
from rbjax.objectives.interface import Asking, Measurement, Objective
from rbjax.objectives.settings import Settings
from rbjax.relaxation.solution import Relaxation, relax


class LongRun(Objective):
    """Bounded by the stationary LP, and checked for convergence."""

    def bound(self, setup: Setup, arms: int) -> Relaxation:
        return relax(bounding_problem(setup, arms))

    def solve_values(self, setup: Setup) -> PoissonSolution:
        return PoissonSolution.of(setup.problem, setup.single_arm_policy)

    def first_run(self, setup: Setup, arms: int, settings: Settings) -> Run:
        return lengths.first_run(setup, arms, settings)

    def measure(self, run: Run, bound: float, settings: Settings) -> Asking[Measurement]:
        return measuring.measure(run, bound, settings)
