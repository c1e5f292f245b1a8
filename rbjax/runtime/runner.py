"""Serves the cells' requests: from what is saved, and from local devices or a cluster."""

import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rbjax.engines.jobs import Job, Records, Run
from rbjax.engines.observing import bytes_recorded
from rbjax.errors import Failure, InputError
from rbjax.objectives.interface import Asking, Measurement
from rbjax.runtime.cluster import Cluster
from rbjax.runtime.devices import Hardware, usable_memory
from rbjax.runtime.execution import executing
from rbjax.runtime.ledger import Ledger, Piece
from rbjax.runtime.parts import Parts
from rbjax.runtime.placement import Placement
from rbjax.runtime.progress import Progress
from rbjax.runtime.signature import is_opaque, signature, with_replay

_REPLAYED = 4
_COPIES_OF_RECORDS = 4  # That are held at once, as they are joined and saved.


def require_room(recorded: int) -> None:
    """Refuses records of so many bytes if they would not fit in memory."""
    if recorded > (room := usable_memory() // _COPIES_OF_RECORDS):
        raise InputError(
            f"What record asks for would take at least {recorded / 1e9:.3g} GB, and this machine has room for "
            f"{room / 1e9:.3g} GB. Give fewer replications, arms, steps or rows, or an Observer that keeps a summary."
        )


class _Request(NamedTuple):
    """A run's first replications, under its signature."""

    name: str
    run: Run
    replications: int
    foreseen: float


@dataclass(eq=False)
class Task:
    """A cell in progress. It ends with an `outcome`: what `asking` returned, or the failure that stopped it."""

    asking: Asking[Measurement]
    run_seconds: float = 0.0
    compile_seconds: float = 0.0
    outcome: Measurement | Failure | None = None
    # Those that ran any of its replications.
    devices: set[str] = field(default_factory=set)
    # The time that saved replications once took, by signature.
    reused_seconds: dict[str, float] = field(default_factory=dict)


class Runner:
    """Runs no replication twice, and saves each in `parts` if that is given. With a `cluster`, it runs none itself."""

    def __init__(
        self,
        hardware: Hardware,
        progress: Progress | None = None,
        parts: Parts | None = None,
        cluster: Cluster | None = None,
    ) -> None:
        self.hardware, self.progress, self.parts = hardware, progress or Progress(), parts
        saved = list(parts.pieces()) if parts else []
        self._ledger, self._saved = Ledger(saved), Ledger(saved)
        self.cluster, self._names = cluster, dict[Run, str]()
        self._recorded = dict[str, int]()  # The bytes of users' records, by signature.
        self._placement, self._spent = Placement(hardware), defaultdict[str, np.ndarray](lambda: np.zeros(2))

    def drive(self, tasks: Sequence[Task], meanwhile: Callable[[], None] = lambda: None) -> None:
        """Runs all tasks to their ends in rounds, so that what they ask for in one round can share batches.

        Another thread calls `meanwhile` during the first round. Any wait for it is charged to no task.
        """
        answers: Mapping[Task, list[Records] | Failure | None] = dict.fromkeys(tasks)
        (beside := threading.Thread(target=meanwhile, daemon=True)).start()
        while answers:
            began = time.perf_counter()
            asked = {task: self._next_requests(task, answer) for task, answer in answers.items()}
            failures = self._fill(list(itertools.chain(*asked.values())))
            self._charge(time.perf_counter() - began, asked)
            beside.join()
            for task, requests in asked.items():
                task.devices.update(*(self._ledger.devices(each.name, each.replications) for each in requests))
            answers = {task: self._answer(requests, failures) for task, requests in asked.items() if requests}
        for task in tasks:
            task.run_seconds += sum(task.reused_seconds.values())
        self._names.clear()  # Or the runs' tables would be kept for the whole study.

    def fetch(self, jobs: Sequence[Job]) -> list[Records]:
        """The records of jobs that begin at replication 0."""
        requests = list(map(self._request, jobs))
        answer = self._answer(requests, self._fill(requests))
        if isinstance(answer, Failure):
            raise answer
        return answer

    def _next_requests(self, task: Task, answer: list[Records] | Failure | None) -> list[_Request]:
        """Gives the task its answer. If it then asks for nothing, it has ended."""
        try:
            if isinstance(answer, Failure):
                raise answer
            requests = list(map(self._request, next(task.asking) if answer is None else task.asking.send(answer)))
        except StopIteration as end:
            task.outcome = end.value
            return []
        except Failure as failure:
            task.outcome = failure
            return []
        task.reused_seconds |= {each.name: self._saved.seconds(each.name, each.replications) for each in requests}
        return requests

    def _request(self, job: Job) -> _Request:
        run, name, count = job.run, self._name(job.run), job.replications.stop
        if run.setup.recording:
            size = count * bytes_recorded(run.setup.recording, run.setup.problem, run.arms, run.steps)
            require_room(sum((self._recorded | {name: size}).values()))
            self._recorded[name] = size
        return _Request(name, run, count, job.foreseen)

    def _name(self, run: Run) -> str:
        """The run's signature. If its controller is opaque, saved work is reused only where a replay agrees with it."""
        if run not in self._names:
            name = signature(run)
            if is_opaque(run):
                name = with_replay(name, run.setup, self._replay(run)) if self.parts else f"{name} {run.setup.label}"
            self._names[run] = name
        return self._names[run]

    def _replay(self, run: Run) -> np.ndarray:
        """By a runner that has no saved work, and saves none."""
        [records] = Runner(self.hardware, self.progress, cluster=self.cluster).fetch([Job(run, range(_REPLAYED))])
        return records["payoffs"]

    def _answer(self, requests: list[_Request], failures: Mapping[str, Failure]) -> list[Records] | Failure:
        failure = next((failures[each.name] for each in requests if each.name in failures), None)
        return failure or [self._ledger.first(each.name, each.replications) for each in requests]

    def _charge(self, wall_seconds: float, asked: Mapping[Task, list[_Request]]) -> None:
        """Shares a round's wall time among the tasks, and between running and compiling, as the threads did."""
        spent = {
            task: sum((self._spent.pop(each.name, np.zeros(2)) for each in asked[task]), np.array([1e-9, 0]))
            for task in asked
        }
        scale = wall_seconds / np.sum(list(spent.values()))
        for task, (busy, compiling) in spent.items():
            task.run_seconds += float(scale * busy)
            task.compile_seconds += float(scale * compiling)

    def _fill(self, requests: Sequence[_Request]) -> dict[str, Failure]:
        """Puts all that is asked for in the ledger. Returns the failures by signature."""
        self.progress.foresee(sum(each.foreseen for each in requests))
        runs = {each.name: each.run for each in requests}
        counts = {each.name: each.replications for each in sorted(requests, key=lambda each: each.replications)}
        jobs = [Job(run, gap) for name, run in runs.items() for gap in self._ledger.missing(name, counts[name])]
        placed: Mapping[Any, list[Job]] = {self.cluster: jobs} if self.cluster else self._placement.split(jobs)
        failures = dict[str, Failure]()
        with executing(placed, self.progress, self.hardware.host) as results:
            for finished in results:
                pieces = []
                for each in finished:
                    name, seconds = self._names[each.job.run], each.seconds
                    self._spent[name] += seconds
                    if isinstance(each.outcome, Failure):
                        failures[name] = each.outcome
                    else:
                        first, wall_seconds = each.job.replications.start, seconds.busy / each.threads
                        pieces.append(Piece(name, first, each.outcome, wall_seconds, each.device))
                self._ledger.add(pieces)
                if self.parts:
                    self.parts.add(pieces)
        return failures
