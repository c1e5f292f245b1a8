"""The `counts` engine, and what a step on counts costs."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from rbjax.engines.counts import model
from rbjax.engines.counts.batches import ChainBatch
from rbjax.engines.counts.chain import Chain
from rbjax.engines.interface import Engine, Recipe, observers_obstacle
from rbjax.engines.jobs import Job, Run, packed, replications_in
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.engines.worker import Worker
from rbjax.schedule import Schedule, power_of_four

WORK_OF_A_DRAW, WORK_OF_A_STEP = 12, 100
# On a CPU, the first is as fast as any more, unless the host has a part in the steps. That costs the same for hundreds.
_LANES, _LANES_WITH_HOST, _LANES_IN_SHORT_CALLS = 1024, 256, 1024


class CountsEngine(Engine):
    """Any count rule, at a cost that does not depend on N."""

    name = "counts"

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        reason = model.obstacle(setup)
        return f"{reason} Use engine auto." if reason else observers_obstacle(setup)

    def work_per_step(self, setup: Setup, arms: int) -> int:
        return WORK_OF_A_DRAW * setup.derived(model.draws_per_step) + WORK_OF_A_STEP + setup.traits.work_of_a_step

    def kernels_per_step(self, setup: Setup) -> int:
        """Each round of draws takes about ten, and there are about as many rounds as a row of P has entries."""
        return 10 * (1 + int(np.count_nonzero(setup.problem.P, axis=-1).max()))

    def batch_key(self, run: Run, schedule: Schedule) -> Hashable:
        return run.setup.owner(_chain)

    def recipes(self, jobs: Sequence[Job], schedule: Schedule) -> list[Recipe]:
        run, share = jobs[0].run, schedule.share(replications_in(jobs))
        lanes = lane_count(run, run.setup.derived(model.draws_per_step), share, schedule)
        return [Recipe(batch, schedule, partial(_batch, lanes=lanes)) for batch in packed(jobs, min(lanes, share))]


def lane_count(run: Run, draws: int, replications: int, schedule: Schedule) -> int:
    """The lanes of one program."""
    usual = _LANES_WITH_HOST if run.setup.traits.work_of_a_step else _LANES
    most = schedule.lanes_on_counts(draws, _LANES_IN_SHORT_CALLS if run.has_short_calls else usual)
    return power_of_four(max(4, min(replications, most)))


def _batch(jobs: Sequence[Job], worker: Worker, lanes: int) -> ChainBatch:
    setup, first = jobs[0].run.setup, np.vstack([model.first_counts(job) for job in jobs])
    draws = setup.derived(model.draws_per_step) + setup.traits.work_of_a_step // WORK_OF_A_DRAW
    return ChainBatch(jobs, worker, _chain, first, lanes, draws)


@same_from_any_start
def _chain(setup: Setup, lanes: int, schedule: Schedule) -> Chain:
    return Chain.of(setup, model.count_rule(setup, "The counts engine"), lanes, schedule, obedient=False)
