"""The expected total of discountᵗ·reward per arm, from the start. There is no burn-in, and nothing to converge."""

from dataclasses import replace

import numpy as np

from rbjax.engines import choice
from rbjax.engines.jobs import Job, Run, Wanted
from rbjax.engines.outputs import RewardByStep
from rbjax.engines.setup import Setup
from rbjax.engines.timed_values import TimedValues
from rbjax.errors import InputError
from rbjax.estimation.totals import TimedSamples, timed_values
from rbjax.objectives import precision
from rbjax.objectives.impossible import require_possible
from rbjax.objectives.interface import Asking, Measurement, Objective, Verdict, always_wanted
from rbjax.objectives.settings import Settings
from rbjax.relaxation.solution import Relaxation

_DEFAULT_STEPS = 2**20  # Over all replications: about as many as a default run of the long-run average has.
_PILOT = 1024
_FEWEST_BY_STEP, _ENTRIES_BY_STEP = 256, 2**22  # The first replications keep each step's reward.


class Total(Objective):
    """Bounded by the LP over time, which starts from the very shares that the N arms have."""

    def bound(self, setup: Setup, arms: int) -> Relaxation:
        return setup.relaxation

    def solve_values(self, setup: Setup) -> TimedValues:
        return TimedValues(setup.problem, setup.policy_by_step, setup.guide.prices)

    def planned_path(self, setup: Setup) -> np.ndarray:
        return timed_values(setup).shares.reshape(-1, *setup.start.distribution.shape)

    def first_run(self, setup: Setup, arms: int, settings: Settings) -> Run:
        problem = setup.problem
        if settings.burn_in or settings.steps not in (None, problem.horizon):
            raise InputError(
                f"{problem.name} has a horizon or a discount, which decides the steps that count. Leave out steps and "
                "burn_in. To count another number of steps, give horizon."
            )
        engine = choice.pick(settings.engine, setup, arms)
        weights = problem.weights.tolist() if problem.discount else [1.0]
        by_step = Wanted("reward_by_step", RewardByStep, max(_FEWEST_BY_STEP, _ENTRIES_BY_STEP // problem.steps))
        wanted = (by_step, *always_wanted(setup))
        return Run(setup, arms, engine, settings.seed, 0, (problem.steps,), tuple(weights), wanted=wanted)

    def first_job(self, run: Run, settings: Settings) -> Job:
        most = 1 << (_DEFAULT_STEPS // run.steps).bit_length() - 1
        return Job(run, range(precision.first_count(run, settings, most, min(most, _PILOT))))

    def measure(self, run: Run, settings: Settings) -> Asking[Measurement]:
        settings = replace(settings, steps=run.steps)
        job: Job | None = self.first_job(run, settings)
        while job:
            [records] = yield [job]
            samples, bound = TimedSamples(run, records, settings.control_variates), self.bound(run.setup, run.arms)
            require_possible(samples, bound.upper_bound)
            gap = replace(samples.reward, mean=bound.upper_bound - samples.reward.mean)
            gap = gap.no_surer_than(bound.duality_gap / 2)
            job = precision.further(samples, gap, settings)
        return precision.concluded(samples, gap, Verdict("not_applicable", None, {}, []), settings)
