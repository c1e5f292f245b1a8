"""What runs on a cluster's workers."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rbjax.engines.jobs import Job, Records, Run
from rbjax.engines.setup import Setup
from rbjax.errors import Failure, InputError
from rbjax.runtime.devices import Hardware, Pool
from rbjax.runtime.execution import executing
from rbjax.runtime.placement import Placement
from rbjax.runtime.progress import Progress
from rbjax.runtime.queues import Seconds

_TURNS = itertools.count()  # Decides which of a worker's cards gets the next share.


@dataclass(frozen=True)
class Order:
    """Some `replications` of the run that has these `fields` beside its setup, from a client of that `version`."""

    fields: dict[str, Any]
    replications: range
    schedule: str | None
    version: str


class Answer(NamedTuple):
    """A `Finished`, without the job's setup."""

    replications: range
    outcome: Records | Failure
    device: str
    seconds: Seconds


def run_share(setup: Setup, order: Order) -> list[Answer]:
    """On one thread, since the worker runs as many shares at once as it has threads."""
    from distributed import get_worker

    require_same_version(f"{get_worker().name} ({get_worker().address})", version(), order.version)
    hardware, turn = Hardware.local(order.schedule), next(_TURNS)
    hardware = Hardware(_one_thread(hardware.main, turn), hardware.host and _one_thread(hardware.host, turn))
    placed = Placement(hardware, compiled=True).split([Job(Run(setup, **order.fields), order.replications)])
    with executing(placed, Progress(), hardware.host) as results:
        return [
            Answer(each.job.replications, each.outcome, each.device, each.seconds) for each in itertools.chain(*results)
        ]


def _one_thread(pool: Pool, turn: int) -> Pool:
    device = pool.devices[turn % len(pool.devices)]
    return replace(pool, devices=(device,), threads=1, schedule=replace(pool.schedule, processors=1))


def inspector() -> Callable[..., dict[str, Any]]:
    """A function that describes the process in which it runs.

    It is sent whole, so it runs under any version, or none.
    """

    def inspect(dask_worker: Any = None) -> dict[str, Any]:
        import hashlib
        import importlib
        from pathlib import Path

        name = getattr(dask_worker, "name", None)
        try:
            package, jax = map(importlib.import_module, ("rbjax", "jax"))
        except ImportError:
            return {"name": name, "version": "none", "has_cards": False}
        # Two checkouts can differ although their version numbers do not.
        sources = sorted(Path(package.__path__[0]).rglob("*.py"))
        digest = hashlib.sha256("".join(path.read_text(encoding="utf-8") for path in sources).encode()).hexdigest()
        has_cards = dask_worker is not None and jax.default_backend() != "cpu"
        return {"name": name, "version": f"{package.__version__} (source {digest[:8]})", "has_cards": has_cards}

    return inspect


@functools.cache
def version() -> str:
    """This process's rbjax."""
    return inspector()()["version"]


def require_same_version(worker: str, found: str, wanted: str) -> None:
    """Another version might draw other numbers, which must not be pooled with this one's."""
    if found != wanted:
        raise InputError(
            f"The worker {worker} has the rbjax version {found}, but the client has {wanted}. Install the same on "
            "both, or stop that worker."
        )
