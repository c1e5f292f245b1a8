"""What runs on a cluster's workers."""

import functools
import itertools
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from rbjax.engines.jobs import Job, Records, Run
from rbjax.errors import Failure, InputError
from rbjax.runtime.devices import Hardware, Pool
from rbjax.runtime.execution import executing
from rbjax.runtime.placement import Placement
from rbjax.runtime.progress import Progress
from rbjax.runtime.queues import Seconds
from rbjax.runtime.shipping import Parcel

_TURNS = itertools.count()  # Decides which of a worker's cards gets the next share.


@dataclass(frozen=True)
class Share:
    """Some `replications` of the run that has these `fields` beside its setup, from a client of these versions."""

    fields: dict[str, Any]
    replications: range
    schedule: str | None
    python: str
    version: str


class Answer(NamedTuple):
    """A `Finished`, without the job's setup."""

    replications: range
    outcome: Records | Failure
    device: str
    seconds: Seconds


def run_share(setup: Parcel, order: Share) -> list[Answer]:
    """On one thread, since the worker runs as many shares at once as it has threads."""
    from distributed import get_worker

    worker = f"{get_worker().name} ({get_worker().address})"
    require_same_python(worker, platform.python_version(), order.python)
    require_same_version(worker, version(), order.version)
    hardware, turn = Hardware.local(order.schedule), next(_TURNS)
    hardware = Hardware(_one_thread(hardware.main, turn), hardware.host and _one_thread(hardware.host, turn))
    placed = Placement(hardware, compiled=True).split([Job(Run(setup.open(), **order.fields), order.replications)])
    with executing(placed, Progress(), hardware.host) as results:
        finished = itertools.chain(*results)
        return [Answer(each.job.replications, each.outcome, each.device, each.seconds) for each in finished]


def _one_thread(pool: Pool, turn: int) -> Pool:
    device = pool.devices[turn % len(pool.devices)]
    return replace(pool, devices=(device,), threads=1, schedule=replace(pool.schedule, processors=1))


def has_cards() -> bool:
    """Whether this process runs on any."""
    return Hardware.local().main.devices[0].platform != "cpu"


def inspector() -> Callable[[], str]:
    """A function that gives the version of rbjax in the process in which it runs.

    It is sent whole, so it runs under any rbjax, or none, but only under the same Python.
    """

    def inspect() -> str:
        import hashlib
        import importlib
        from pathlib import Path

        try:
            package = importlib.import_module("rbjax")
        except ImportError:
            return "none"
        # Two checkouts can differ although their version numbers do not.
        sources = sorted(Path(package.__path__[0]).rglob("*.py"))
        digest = hashlib.sha256("".join(path.read_text(encoding="utf-8") for path in sources).encode()).hexdigest()
        return f"{package.__version__} (source {digest[:8]})"

    return inspect


@functools.cache
def version() -> str:
    """This process's rbjax."""
    return inspector()()


def require_same_python(worker: str, found: str, wanted: str) -> None:
    """Code travels as bytecode, which changes with each minor version."""
    if found.split(".")[:2] != wanted.split(".")[:2]:
        raise InputError(
            f"The worker {worker} has Python {found}, but the client has {wanted}. Their first two numbers must agree: "
            "use the same Python on both, or stop that worker."
        )


def require_same_version(worker: str, found: str, wanted: str) -> None:
    """Another version might draw other numbers, which must not be pooled with this one's."""
    if found != wanted:
        raise InputError(
            f"The worker {worker} has the rbjax version {found}, but the client has {wanted}. Install the same on "
            "both, or stop that worker."
        )
