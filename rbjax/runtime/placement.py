"""Which work goes to the cards, and which to the host's cores. It changes no result.

A card needs seconds to compile a program, and microseconds to launch each kernel of each step however few replications
there are. So the host is sooner done with small jobs, and with small batches of counts. The figures here are rough
guesses, not measurements: they need only tell the cases that differ by a wide margin.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from rbjax.callbacks import own_cpu
from rbjax.engines import choice
from rbjax.engines.jobs import Job, Run, replications_in, work_in
from rbjax.engines.per_arm.engine import traced_controller
from rbjax.runtime.devices import Hardware, Pool, slowness


class Placement:
    """Places the jobs of one round after another.

    A kind of program goes to the cards once it has earned its compiling, unless that is taken as `compiled` already.
    """

    def __init__(self, hardware: Hardware, compiled: bool = False) -> None:
        self._hardware = hardware
        self._savings: dict[Hashable, float] = defaultdict(lambda: hardware.main.schedule.seconds_to_compile * compiled)

    def split(self, jobs: Sequence[Job]) -> dict[Pool, list[Job]]:
        """The jobs for each pool. Those whose controller calls the host have one of their own, never a card's."""
        calling, others = list[Job](), list[Job]()
        for job in jobs:
            (calling if _calls_host(job) else others).append(job)
        return self._by_speed(others) | ({_pool_for_calls(self._hardware): calling} if calling else {})

    def _by_speed(self, jobs: Sequence[Job]) -> dict[Pool, list[Job]]:
        cards, host = self._hardware.main, self._hardware.host
        if host is None:
            return {cards: list(jobs)}
        savings = [(family, _seconds_saved(family, cards, host)) for family in choice.families(jobs, cards.schedule)]
        for family, saved in savings:
            self._savings[_program(family[0])] += max(saved, 0)
        placed: dict[Pool, list[Job]] = {cards: [], host: []}
        for family, saved in savings:
            has_earned_it = self._savings[_program(family[0])] > cards.schedule.seconds_to_compile
            placed[cards if saved > 0 and has_earned_it else host] += family
        return placed


def _calls_host(job: Job) -> bool:
    return traced_controller(job.run).program_key.calls_host


def _pool_for_calls(hardware: Hardware) -> Pool:
    cores = hardware.host or hardware.main
    is_of_cores = not cores.schedule.fuses and cores.devices[0].platform == "cpu"
    return replace(cores, devices=(own_cpu(),)) if is_of_cores else Pool.of_cores((own_cpu(),))


def _seconds_saved(family: list[Job], cards: Pool, host: Pool) -> float:
    """By running these jobs on the cards, if their program is compiled."""
    return _seconds_on(host, family) - _seconds_on(cards, family)


def _seconds_on(pool: Pool, family: list[Job]) -> float:
    run, processors = family[0].run, min(pool.schedule.processors, replications_in(family))
    kernels = (run.burn_in + run.steps) * run.engine.kernels_per_step(run.setup)
    return pool.schedule.seconds_for(work_in(family) / processors, kernels)


def expected_seconds(jobs: Sequence[Job], hardware: Hardware) -> list[float]:
    """Each job's share of the time, with the work that it foresees and with compiling."""
    pools = [pool for pool in (hardware.main, hardware.host) if pool]
    paces = {pool: slowness() if pool.devices[0].platform == "cpu" else 1.0 for pool in pools}
    seconds, compiled = dict[Run, float](), set[Hashable]()
    for family in choice.families(jobs, hardware.main.schedule):
        program, usable = _program(family[0]), pools[-1:] if _calls_host(family[0]) else pools
        compiling = {pool: pool.schedule.seconds_to_compile * (program not in compiled) for pool in usable}
        pool = min(usable, key=lambda each: paces[each] * (_seconds_on(each, family) + compiling[each]))
        running, work = _seconds_on(pool, family), work_in(family)
        for job in family:
            seconds[job.run] = paces[pool] * (running * (job.work + job.foreseen) + compiling[pool] * job.work) / work
        compiled.add(program)
    return [seconds[job.run] for job in jobs]


def _program(job: Job) -> Hashable:
    """Roughly, what jobs have in common if they use the same programs."""
    return job.run.engine, type(job.run.setup.controller), job.run.setup.problem.shape
