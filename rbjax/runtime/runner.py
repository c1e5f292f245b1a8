"""Serves the cells' requests: from what is saved, from local devices, and from other machines."""

import itertools
import time
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rbjax.engines.jobs import Job, Records, Run
from rbjax.engines.worker import Hardware
from rbjax.errors import InputError
from rbjax.runtime import cluster
from rbjax.runtime.execution import executing
from rbjax.runtime.ledger import Ledger, Piece
from rbjax.runtime.progress import Progress
from rbjax.runtime.signature import is_opaque, signature, with_replay
from rbjax.studies.folder import Store

K = TypeVar("K")

_REPLAYED = 4


@dataclass
class Timing:
    run_seconds: float = 0.0
    compile_seconds: float = 0.0


class Runner:
    def __init__(self, hardware: Hardware, progress: Progress | None = None, store: Store | None = None) -> None:
        self.hardware, self.progress, self.store = hardware, progress or Progress(), store
        saved = list(store.pieces()) if store else []
        self.ledger, self._saved = Ledger(saved), Ledger(saved)
        self._names: dict[Run, str] = {}
        self.peers = cluster.current()
        self._busy: dict[str, float] = defaultdict(float)
        self._compiling: dict[str, float] = defaultdict(float)

    def drive(
        self, cells: Mapping[K, Generator[list[Job], list[Records], Any]], timings: Mapping[K, Timing]
    ) -> dict[K, Any]:
        """Runs all cells in step. Each ends as its generator's value, or as the InputError that stopped it."""
        answers: dict[K, Any] = dict.fromkeys(cells)
        ended: dict[K, Any] = {}
        reused: dict[K, dict[str, float]] = {key: {} for key in cells}
        while answers:
            began, asked = time.perf_counter(), {}
            for key, answer in answers.items():
                try:
                    jobs = cells[key].throw(answer) if isinstance(answer, InputError) else cells[key].send(answer)
                    asked[key] = [(self._name(job.run), job) for job in jobs]
                    reused[key] |= {name: self._saved.seconds(name, *_extent(job)) for name, job in asked[key]}
                except StopIteration as stop:
                    ended[key] = stop.value
                except InputError as error:
                    ended[key] = error
            errors = self._fill([request for requests in asked.values() for request in requests])
            self._charge(time.perf_counter() - began, {key: asked.get(key, []) for key in answers}, timings)
            answers = {key: self._answer(requests, errors) for key, requests in asked.items()}
        for key in cells:
            timings[key].run_seconds += sum(reused[key].values())
        return {key: ended[key] for key in cells}

    def fetch(self, jobs: Sequence[Job]) -> list[Records]:
        requests = [(self._name(job.run), job) for job in jobs]
        answer = self._answer(requests, self._fill(requests))
        if isinstance(answer, InputError):
            raise answer
        return answer

    def _name(self, run: Run) -> str:
        """The run's signature. If its controller is opaque, saved work is reused only where a replay agrees with it."""
        if run not in self._names:
            name = signature(run)
            if is_opaque(run):
                replayed = self._replay(run) if self.store or self.peers else np.empty(0)
                name = with_replay(name, run.setup.label, replayed)
            self._names[run] = name
        return self._names[run]

    def _replay(self, run: Run) -> np.ndarray:
        with executing([Job(run, range(_REPLAYED))], self.hardware, self.progress) as results:
            pieces = sorted(itertools.chain(*results), key=lambda finished: finished.job.replications.start)
        totals = []
        for piece in pieces:
            if isinstance(piece.outcome, InputError):
                raise piece.outcome
            totals.append(piece.outcome.features)
        return np.concatenate(totals)

    def _answer(self, requests: list[tuple[str, Job]], errors: dict[str, InputError]) -> list[Records] | InputError:
        error = next((errors[name] for name, _ in requests if name in errors), None)
        return error or [self.ledger.first(name, *_extent(job)) for name, job in requests]

    def _charge(self, wall: float, asked: Mapping[K, list[tuple[str, Job]]], timings: Mapping[K, Timing]) -> None:
        """Shares a round's wall time among the cells by how busy each kept the devices."""
        running = wall - sum(self._compiling.values())
        busy = {key: sum(self._busy.pop(name, 0.0) for name, _ in requests) + 1e-9 for key, requests in asked.items()}
        for key, requests in asked.items():
            timings[key].run_seconds += running * busy[key] / sum(busy.values())
            timings[key].compile_seconds += sum(self._compiling.pop(name, 0.0) for name, _ in requests)

    def _fill(self, requests: Sequence[tuple[str, Job]]) -> dict[str, InputError]:
        """Puts all that is asked for in the ledger. Returns the errors by signature."""
        runs = {name: job.run for name, job in requests}
        counts = {name: _extent(job) for name, job in sorted(requests, key=lambda r: r[1].replications.stop)}
        missing = [(name, gap) for name in runs for gap in self.ledger.missing(name, *counts[name])]
        exchange = cluster.Exchange(self.peers, counts)
        names, errors = {run: name for name, run in runs.items()}, {}
        jobs = [Job(runs[name], replications) for name, replications in exchange.share(missing)]
        with executing(jobs, self.hardware, self.progress) as results:
            for finished in results:
                pieces = []
                for job, outcome, busy, compiling in finished:
                    self._busy[name := names[job.run]] += busy
                    self._compiling[name] += compiling
                    if isinstance(outcome, InputError):
                        errors[name] = outcome
                    else:
                        pieces.append(Piece(name, job.replications.start, outcome, busy / self.hardware.threads))
                self._keep(exchange.pass_on(pieces))
        for pieces in exchange.finish(errors, self.ledger):
            self._keep(pieces)
        return errors

    def _keep(self, pieces: list[Piece]) -> None:
        self.ledger.add(pieces)
        if self.store:
            self.store.add(pieces)


def _extent(job: Job) -> tuple[int, int]:
    """How many replications a job needs, and how many of the first must have their short windows."""
    return job.replications.stop, job.run.detailed_replications
