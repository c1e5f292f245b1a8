"""Serves the cells' requests: from what is saved, from local devices, and from other machines."""

import time
from collections import defaultdict
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from rbjax.engines.hardware import Hardware
from rbjax.engines.jobs import Job, Records
from rbjax.errors import InputError
from rbjax.experiments import cluster
from rbjax.experiments.execution import executing
from rbjax.experiments.ledger import Ledger, Piece
from rbjax.experiments.progress import Progress
from rbjax.experiments.signature import signature
from rbjax.experiments.store import Store

K = TypeVar("K")


@dataclass
class Timing:
    run_seconds: float = 0.0
    compile_seconds: float = 0.0


class Runner:
    def __init__(self, hardware: Hardware, progress: Progress | None = None, store: Store | None = None) -> None:
        self.hardware, self.progress, self.store = hardware, progress or Progress(), store
        self.ledger = Ledger(store.pieces() if store else ())
        self.peers = cluster.current()
        self._busy: dict[str, float] = defaultdict(float)
        self._compiling: dict[str, float] = defaultdict(float)

    def drive(
        self, cells: Mapping[K, Generator[list[Job], list[Records], Any]], timings: Mapping[K, Timing]
    ) -> dict[K, Any]:
        """Runs all cells in step. Each ends as its generator's value, or as the InputError that stopped it."""
        answers: dict[K, Any] = dict.fromkeys(cells)
        ended: dict[K, Any] = {}
        while answers:
            began, asked = time.perf_counter(), {}
            for key, answer in answers.items():
                try:
                    jobs = cells[key].throw(answer) if isinstance(answer, InputError) else cells[key].send(answer)
                    asked[key] = [(signature(job.run), job) for job in jobs]
                except StopIteration as stop:
                    ended[key] = stop.value
                except InputError as error:
                    ended[key] = error
            errors = self._fill([request for requests in asked.values() for request in requests])
            self._charge(time.perf_counter() - began, {key: asked.get(key, []) for key in answers}, timings)
            answers = {key: self._answer(requests, errors) for key, requests in asked.items()}
        return {key: ended[key] for key in cells}

    def fetch(self, jobs: Sequence[Job]) -> list[Records]:
        requests = [(signature(job.run), job) for job in jobs]
        answer = self._answer(requests, self._fill(requests))
        if isinstance(answer, InputError):
            raise answer
        return answer

    def _answer(self, requests: list[tuple[str, Job]], errors: dict[str, InputError]) -> list[Records] | InputError:
        error = next((errors[name] for name, _ in requests if name in errors), None)
        return error or [self.ledger.first(name, job.replications.stop) for name, job in requests]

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
        counts = {name: job.replications.stop for name, job in sorted(requests, key=lambda r: r[1].replications.stop)}
        missing = [(name, gap) for name in runs for gap in self.ledger.missing(name, counts[name])]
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
                        pieces.append(Piece(name, job.replications.start, outcome))
                self._keep(exchange.pass_on(pieces))
        for pieces in exchange.finish(errors, self.ledger):
            self._keep(pieces)
        return errors

    def _keep(self, pieces: list[Piece]) -> None:
        self.ledger.add(pieces)
        if self.store:
            self.store.add(pieces)
