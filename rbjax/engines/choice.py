"""Which engine runs what. `auto` is a fixed rule of the problem, policy, start and N, never of a timing."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rbjax.engines import count_model, counts, dynamics, hybrid, per_arm
from rbjax.engines.id_kernel import tiles as id_tiles
from rbjax.engines.jobs import Batch, Job, Run, Setup
from rbjax.engines.worker import Hardware, Worker
from rbjax.errors import InputError, choose

ENGINES = ("auto", "per_arm", "counts", "hybrid")

# Work is counted in arm-steps of the ID policy's fast path. benchmarks/engines.py measures these ratios.
_GENERAL_ARM = 3
_DRAW = 45
_STEP = 150


class Plan(NamedTuple):
    """A batch that has not been made yet."""

    jobs: list[Job]
    make: Callable[[Sequence[Job], Worker, Any], Batch]
    layout: Any

    @property
    def work(self) -> int:
        return sum(len(job.replications) * work(job.run) for job in self.jobs)


def pick(engine: str, setup: Setup, arms: int) -> str:
    engine = choose("engine", engine, ENGINES)
    if engine == "auto":
        usable = [name for name in ENGINES[1:] if not _obstacle(name, setup, arms)] or ["per_arm"]
        engine = min(usable, key=lambda name: work_per_step(setup, name, arms))
    if obstacle := _obstacle(engine, setup, arms):
        raise InputError(f"The {engine} engine {obstacle}")
    return engine


def _obstacle(engine: str, setup: Setup, arms: int) -> str | None:
    if engine == "hybrid" and not id_tiles.applies(setup):
        return "runs only the ID policy on a restless bandit with identical arms. Use engine auto."
    if engine == "hybrid" and setup.start.name != "stationary":
        return f"needs the stationary start, but start is {setup.start.name}. Leave start out, or use engine auto."
    if engine == "counts" and (reason := count_model.obstacle(setup)):
        return f"{reason} Use engine auto."
    if engine == "per_arm" and not id_tiles.applies(setup) and arms > dynamics.MAX_ARMS:
        return f"takes at most {dynamics.MAX_ARMS:,} arms with this problem and policy, not {arms:,}. Use fewer."
    return None


def work_per_step(setup: Setup, engine: str, arms: int) -> int:
    if engine == "hybrid":
        return hybrid.tail_width(setup, arms) + _DRAW * setup.derived(hybrid.draws_per_step) + _STEP
    if engine == "counts":
        return _DRAW * setup.derived(count_model.draws_per_step) + _STEP
    return max(arms, 16) if id_tiles.applies(setup) else _GENERAL_ARM * per_arm.width_for(setup, arms)


def work(run: Run) -> int:
    """Of one replication."""
    return run.setup.derived(work_per_step, run.engine, run.arms) * (run.burn_in + run.steps)


def plan(jobs: Sequence[Job], hardware: Hardware) -> list[Plan]:
    """Batches that cover the jobs."""
    families: dict[Any, list[Job]] = defaultdict(list)
    for job in jobs:
        module, make = _implementation(job.run)
        families[module, make, module.kinship(job.run, hardware), job.run.burn_in, job.run.steps].append(job)
    return [
        Plan(batch, make, layout)
        for (module, make, *_), family in families.items()
        for batch, layout in module.plan(family, hardware)
    ]


def _implementation(run: Run) -> tuple[Any, Any]:
    arm_by_arm = (id_tiles, id_tiles.Tiles) if id_tiles.applies(run.setup) else (per_arm, per_arm.PerArm)
    return {"per_arm": arm_by_arm, "counts": (counts, counts.Counts), "hybrid": (hybrid, hybrid.Hybrid)}[run.engine]
