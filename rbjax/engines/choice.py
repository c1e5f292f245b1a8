"""Which engine runs what. `auto` is a fixed rule of the problem, policy, start and N, never of a timing."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from rbjax.engines.counts.engine import CountsEngine
from rbjax.engines.distinct.engine import DistinctEngine
from rbjax.engines.hybrid.engine import HybridEngine
from rbjax.engines.id_kernel.engine import IdKernelEngine
from rbjax.engines.interface import Engine, Recipe
from rbjax.engines.jobs import Job, Run
from rbjax.engines.per_arm.engine import PerArmEngine
from rbjax.engines.setup import Setup
from rbjax.errors import InputError
from rbjax.schedule import Schedule

ENGINES: tuple[Engine, ...] = (IdKernelEngine(), DistinctEngine(), PerArmEngine(), CountsEngine(), HybridEngine())
AUTO = "auto"
NAMES = (AUTO, *dict.fromkeys(engine.name for engine in ENGINES))


def pick(name: str, setup: Setup, arms: int) -> Engine:
    """The engine of least work among those that `name` allows. If none can run the case, the error says why."""
    allowed = [engine for engine in ENGINES if name in (AUTO, engine.name)]
    usable: dict[str, Engine] = {}
    for engine in allowed:
        if engine.name not in usable and not engine.obstacle(setup, arms):
            usable[engine.name] = engine
    if usable:
        # Individuals have their own tables at each N, and so their own program on any engine.
        shares_programs = not setup.problem.has_individuals
        return min(
            usable.values(),
            key=lambda each: setup.derived(each.work_per_step, arms) + each.work_of_compiling * shares_programs,
        )
    most_general = PerArmEngine() if name == AUTO else allowed[-1]
    raise InputError(f"The {most_general.name} engine {most_general.obstacle(setup, arms)}")


def family_of(run: Run, schedule: Schedule) -> Hashable:
    """Equal for runs that can share a batch."""
    alone = (
        (run.setup, run.arms)
        if run.has_changing_limits or any(each.output.reads_states for each in run.wanted)
        else None
    )
    return run.engine, run.engine.batch_key(run, schedule), run.burn_in, run.windows, run.weights, run.wanted, alone


def families(jobs: Sequence[Job], schedule: Schedule) -> list[list[Job]]:
    """The jobs, sorted into those that can share batches."""
    found: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        found[family_of(job.run, schedule)].append(job)
    return list(found.values())


def recipes(jobs: Sequence[Job], schedule: Schedule) -> list[Recipe]:
    """Batches that cover the jobs. Each family's first comes early, so that their programs compile side by side."""
    by_family = [family[0].run.engine.recipes(family, schedule) for family in families(jobs, schedule)]
    return [own[0] for own in by_family] + [recipe for own in by_family for recipe in own[1:]]
