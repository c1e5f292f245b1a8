"""Which engine runs what. `auto` is a fixed rule of the problem, policy, start and N, never of a timing."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from rbjax.engines.counts.engine import CountsEngine
from rbjax.engines.hybrid import HybridEngine
from rbjax.engines.id_kernel.engine import IdKernelEngine
from rbjax.engines.interface import Engine, Plan
from rbjax.engines.jobs import Job
from rbjax.engines.per_arm.engine import PerArmEngine
from rbjax.engines.schedule import Schedule
from rbjax.engines.setup import Setup
from rbjax.errors import InputError

ENGINES: tuple[Engine, ...] = (IdKernelEngine(), PerArmEngine(), CountsEngine(), HybridEngine())
AUTO = "auto"
NAMES = (AUTO, *dict.fromkeys(engine.name for engine in ENGINES))


def pick(name: str, setup: Setup, arms: int) -> Engine:
    """The engine of least work among those that `name` allows. If none can run the case, the error says why."""
    allowed = [engine for engine in ENGINES if name in (AUTO, engine.name)]
    if usable := [engine for engine in allowed if not engine.obstacle(setup, arms)]:
        return min(usable, key=lambda engine: setup.derived(engine.work_per_step, arms))
    most_general = PerArmEngine() if name == AUTO else allowed[-1]
    raise InputError(f"The {most_general.name} engine {most_general.obstacle(setup, arms)}")


def plan(jobs: Sequence[Job], schedule: Schedule) -> list[Plan]:
    """Batches that cover the jobs."""
    families: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        run = job.run
        families[run.engine, run.engine.kinship(run, schedule), run.burn_in, run.steps].append(job)
    return [batch for family in families.values() for batch in family[0].run.engine.plan(family, schedule)]
