"""Shares replications among the processes of `jax.distributed`.

Every process runs the same study. Process 0 deals out what is missing, gathers and saves the records, and
sends them to all. Only the coordinator's key-value store is used: a collective would hang on a lost worker.
"""

import contextlib
import hashlib
import io
import itertools
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jax._src import distributed as jax_state

from rbjax import storage
from rbjax.errors import Failure, InputError, real_number, whole_number
from rbjax.runtime import ledger
from rbjax.runtime.ledger import Extent, Ledger, Piece

_BEAT_SECONDS = 0.5
_POLL_SECONDS = 0.01
_FAREWELL_SECONDS = 3
_DEFAULT_TIMEOUT = 60.0


class Peers:
    """This process's link to the others. A process that is silent for `timeout` seconds counts as lost."""

    def __init__(self, timeout: float) -> None:
        state = jax_state.global_state
        self.client: Any = state.client
        self.rank, self.size, self.timeout = state.process_id, state.num_processes, timeout
        self.rounds = itertools.count()
        self._heard: dict[int, tuple[bytes | None, float]] = {}
        self._checked = 0.0
        threading.Thread(target=self._beat, daemon=True).start()

    def send(self, key: str, note: Any, pieces: list[Piece] | None = None) -> None:
        """Leaves a message for any process to read."""
        buffer = io.BytesIO()
        storage.pack_arrays(buffer, {"note": json.dumps(note)} | ledger.to_arrays(pieces or []))
        self.client.key_value_set_bytes(f"rbjax/{key}", buffer.getvalue())

    def poll(self, key: str) -> tuple[Any, list[Piece]] | None:
        """The message under `key`, if it has come."""
        if (data := self._get(key)) is None:
            self._check()
            return None
        arrays = dict(np.load(io.BytesIO(data), allow_pickle=False))
        return json.loads(str(arrays.pop("note"))), ledger.from_arrays(arrays)

    def receive(self, key: str) -> tuple[Any, list[Piece]]:
        """Waits for the message under `key`."""
        while (message := self.poll(key)) is None:
            time.sleep(_POLL_SECONDS)
        return message

    def leave(self, reason: str | None) -> None:
        """Tells the others why this process stops early, if it does. The store ends with process 0, so that waits."""
        with contextlib.suppress(jax.errors.JaxRuntimeError, InputError):
            self.client.key_value_set_bytes(f"rbjax/left/{self.rank}", b"")
            if reason:
                self.client.key_value_set_bytes("rbjax/stopped", f"Process {self.rank} stopped: {reason}".encode())
        deadline = time.monotonic() + (_FAREWELL_SECONDS if reason else self.timeout)
        for rank in range(1, self.size if self.rank == 0 else 0):
            while self._get(f"left/{rank}") is None and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)

    def _get(self, key: str) -> bytes | None:
        try:
            return self.client.key_value_try_get_bytes(f"rbjax/{key}")
        except jax.errors.JaxRuntimeError as error:
            if "NOT_FOUND" not in str(error):
                raise self._lost(0) from None
            return None

    def _check(self) -> None:
        if (now := time.monotonic()) < self._checked + _BEAT_SECONDS:
            return
        self._checked = now
        if (reason := self._get("stopped")) is not None:
            raise InputError(reason.decode())
        for rank in range(1, self.size) if self.rank == 0 else [0]:
            beat = self._get(f"beat/{rank}")
            if rank not in self._heard or self._heard[rank][0] != beat:
                self._heard[rank] = (beat, now)
            elif now - self._heard[rank][1] > self.timeout:
                raise self._lost(rank)

    def _lost(self, rank: int) -> InputError:
        return InputError(
            f"Process {rank} of {self.size} was lost. What was saved is intact: "
            "run the same command again, on any number of processes."
        )

    def _beat(self) -> None:
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            for count in itertools.count():
                self.client.key_value_set_bytes(f"rbjax/beat/{self.rank}", str(count).encode(), allow_overwrite=True)
                time.sleep(_BEAT_SECONDS)


_peers: Peers | None = None


def current() -> Peers | None:
    """The link, if this process has joined others."""
    return _peers


def leads() -> bool:
    """Whether this process is the one that prints and writes."""
    return _peers is None or _peers.rank == 0


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Encloses all that a process does with the others, so that none waits for one that has failed."""
    assert _peers
    try:
        yield
    except BaseException as error:
        _peers.leave(str(error) or "it was interrupted.")
        raise
    _peers.leave(None)


def join_cluster(
    coordinator: str | None = None,
    processes: int | None = None,
    process_id: int | None = None,
    *,
    timeout: float = _DEFAULT_TIMEOUT,
) -> int:
    """Makes later simulations run on all processes. Call it first of all. With no arguments, Slurm's variables are
    used.

    Args:
        coordinator: HOST:PORT of process 0, which listens there only.
        processes: How many there are.
        process_id: This one's number, from 0.
        timeout: The seconds of silence after which a process counts as lost.

    Returns:
        This process's number.

    Example:
        >>> rbjax.join_cluster("node01:7788", processes=2, process_id=0)  # doctest: +SKIP
        0
    """
    global _peers
    given = [value is not None for value in (coordinator, processes, process_id)]
    if not all(given) and (any(given[1:]) or "SLURM_STEP_NODELIST" not in os.environ):
        raise InputError("Give the coordinator, the number of processes and this process's id, or start with srun.")
    if coordinator is not None and not coordinator.rpartition(":")[2].isdigit():
        raise InputError(f"The coordinator is {coordinator!r}. Give HOST:PORT, such as node01:7788.")
    if all(given):
        processes = whole_number("processes", processes, 1, 10**5)
        process_id = whole_number("process_id", process_id, 0, processes - 1)
    timeout = real_number("timeout", timeout, 1, 1e6)
    jax.config.update("jax_cpu_collectives_implementation", None)  # It would open sockets of its own.
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if all(given) else "slurm",
            coordinator_bind_address=coordinator,
            # JAX aborts the process when it misses a peer, so it must be the last to notice.
            heartbeat_timeout_seconds=int(4 * timeout + 60),
        )
    except (RuntimeError, ValueError, KeyError) as error:
        raise InputError(f"Cannot join the other processes: {error}") from None
    _peers = Peers(timeout)
    return _peers.rank


class Exchange:
    """One round of work, for requests of `counts` replications by signature. Alone, it does nothing."""

    def __init__(self, peers: Peers | None, counts: Mapping[str, Extent]) -> None:
        self.peers, self.counts = peers, counts
        self.round = next(peers.rounds) if peers else 0
        self.sent = itertools.count()
        self.awaited = dict.fromkeys(range(1, peers.size if peers and peers.rank == 0 else 0), 0)
        self.errors: dict[str, str] = {}

    def share(self, missing: list[tuple[str, range]]) -> list[tuple[str, range]]:
        """This process's part of what process 0 lacks."""
        if not self.peers:
            return missing
        rank, size = self.peers.rank, self.peers.size
        digest = hashlib.sha256(json.dumps(self.counts, sort_keys=True).encode()).hexdigest()
        if rank == 0:
            self.peers.send(f"{self.round}/work", [digest, [(name, gap.start, gap.stop) for name, gap in missing]])
        (expected, gaps), _ = self.peers.receive(f"{self.round}/work")
        if expected != digest:
            raise InputError(
                f"Process {rank} runs a different study from process 0. Give all the same command and files."
            )
        parts = []
        for number, (name, start, stop) in enumerate(gaps):
            turn = (rank + number) % size
            parts.append((name, range(*(start + (stop - start) * edge // size for edge in (turn, turn + 1)))))
        return [part for part in parts if part[1]]

    def pass_on(self, pieces: list[Piece]) -> list[Piece]:
        """Takes what has just finished here. On process 0, returns it with what the others have sent."""
        if self.peers and self.peers.rank:
            if pieces:
                self.peers.send(f"{self.round}/from/{self.peers.rank}/{next(self.sent)}", None, pieces)
            self.peers.poll(f"{self.round}/all")
            return []
        for rank in list(self.awaited):
            assert self.peers
            while rank in self.awaited and (
                message := self.peers.poll(f"{self.round}/from/{rank}/{self.awaited[rank]}")
            ):
                self.awaited[rank] += 1
                pieces = pieces + message[1]
                if message[0] is not None:
                    self.errors |= message[0]
                    del self.awaited[rank]
        return pieces

    def finish(self, errors: dict[str, Failure], held: Ledger) -> Iterator[list[Piece]]:
        """Yields the remaining pieces, for `held` to take in, and completes `errors`."""
        if not self.peers:
            return
        self.errors |= {name: str(error) for name, error in errors.items()}
        if self.peers.rank:
            self.peers.send(f"{self.round}/from/{self.peers.rank}/{next(self.sent)}", self.errors)
            self.errors, pieces = self.peers.receive(f"{self.round}/all")
            yield pieces
        else:
            while self.awaited:
                yield self.pass_on([])
                time.sleep(_POLL_SECONDS)
            whole = [
                Piece(name, 0, held.first(name, count))
                for name, count in self.counts.items()
                if name not in self.errors
            ]
            self.peers.send(f"{self.round}/all", self.errors, whole)
        errors.update({name: InputError(text) for name, text in self.errors.items() if name not in errors})
