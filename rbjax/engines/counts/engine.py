"""The `counts` engine, and what a step on counts costs."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from rbjax.engines.counts import model
from rbjax.engines.counts.batches import ChainBatch
from rbjax.engines.counts.chain import Chain
from rbjax.engines.interface import Engine, Recipe, lanes_planned, observers_obstacle
from rbjax.engines.jobs import Job, Run, evenly, packed, replications_in
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.engines.worker import Worker
from rbjax.schedule import Schedule, power_of_four

WORK_OF_A_DRAW, WORK_OF_A_STEP = 8, 60
# On a CPU, more are no faster. Where the host has a part in the steps, that costs the same for hundreds.
_LANES, _LANES_WITH_HOST = 1024, 256
_KERNELS_WORTH_A_CALL = 500


class CountsEngine(Engine):
    """Any count rule, at a cost that does not depend on N."""

    name = "counts"

    def obstacle(self, setup: Setup, arms: int) -> str | None:
        reason = model.obstacle(setup)
        return f"{reason} Use engine auto." if reason else observers_obstacle(setup)

    def work_per_step(self, setup: Setup, arms: int) -> int:
        return WORK_OF_A_DRAW * setup.derived(model.draws_per_step) + WORK_OF_A_STEP + setup.traits.work_of_a_step

    def kernels_per_step(self, setup: Setup) -> int:
        return setup.derived(kernels_per_step)

    def batch_key(self, run: Run, schedule: Schedule) -> Hashable:
        return run.setup.owner(_chain)

    def recipes(self, jobs: Sequence[Job], schedule: Schedule) -> list[Recipe]:
        run, share = jobs[0].run, schedule.share(replications_in(jobs))
        lanes = lane_count(run, run.setup.derived(model.draws_per_step), share, schedule)
        return [Recipe(batch, schedule, partial(_batch, lanes=lanes)) for batch in packed(jobs, evenly(share, lanes))]


@same_from_any_start
def kernels_per_step(setup: Setup) -> int:
    """Each level of splits takes about eight."""
    return 8 * (2 + int(np.count_nonzero(setup.problem.mean_P, axis=-1).max() - 1).bit_length())


def most_lanes(run: Run, draws: int, schedule: Schedule) -> int:
    """Of a batch whose step takes so many `draws` in each."""
    usual = _LANES_WITH_HOST if run.setup.traits.work_of_a_step else _LANES
    return power_of_four(max(4, schedule.lanes_on_counts(draws, usual)))


def lane_count(run: Run, draws: int, replications: int, schedule: Schedule) -> int:
    """The lanes of the program that runs so many soonest. That counts the time to compile it."""
    most, planned = most_lanes(run, draws, schedule), lanes_planned(run.setup, schedule, run.engine)
    work, steps = WORK_OF_A_DRAW * draws + WORK_OF_A_STEP + run.setup.traits.work_of_a_step, run.burn_in + run.steps
    kernels = steps * run.setup.derived(kernels_per_step) + _KERNELS_WORTH_A_CALL * len(run.windows)

    def seconds(lanes: int) -> float:
        running = -(-replications // lanes) * schedule.seconds_for(steps * lanes * work, kernels)
        return running + schedule.seconds_to_compile * (lanes not in planned)

    planned.add(lanes := min((4**power for power in range(1, most.bit_length() // 2 + 1)), key=seconds))
    return lanes


def _batch(jobs: Sequence[Job], worker: Worker, lanes: int) -> ChainBatch:
    setup, first = jobs[0].run.setup, np.vstack([model.first_counts(job) for job in jobs])
    draws = setup.derived(model.draws_per_step) + setup.traits.work_of_a_step // WORK_OF_A_DRAW
    return ChainBatch(jobs, worker, _chain, first, lanes, draws)


@same_from_any_start
def _chain(setup: Setup, lanes: int, schedule: Schedule) -> Chain:
    return Chain.of(setup, model.count_rule(setup, "The counts engine"), lanes, schedule, obedient=False)
