"""Finished replications, by the signature of their run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rbjax.engines.jobs import Records


class Piece(NamedTuple):
    """The records of consecutive replications, from number `first` on."""

    signature: str
    first: int
    records: Records

    @property
    def stop(self) -> int:
        return self.first + len(self.records.features)


class Ledger:
    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self._pieces: dict[str, list[Piece]] = defaultdict(list)
        self.add(pieces)

    def add(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            self._pieces[piece.signature].append(piece)

    def missing(self, signature: str, count: int) -> Iterator[range]:
        """The stretches of the first `count` replications that are not here."""
        reached = 0
        for piece in self._sorted(signature):
            if reached < min(piece.first, count):
                yield range(reached, min(piece.first, count))
            reached = max(reached, piece.stop)
        if reached < count:
            yield range(reached, count)

    def first(self, signature: str, count: int) -> Records:
        parts, reached = [], 0
        for piece in self._sorted(signature):
            if reached < min(piece.stop, count):
                parts.append(piece.records.between(reached - piece.first, count - piece.first))
                reached = piece.stop
        return Records.joined(parts)

    def _sorted(self, signature: str) -> list[Piece]:
        return sorted(self._pieces[signature], key=lambda piece: piece.first)


def to_arrays(pieces: Iterable[Piece]) -> dict[str, np.ndarray]:
    """Named SIGNATURE.FIRST.FIELD, with neighbouring pieces joined."""
    runs: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda piece: piece[:2]):
        if runs and (runs[-1][-1].signature, runs[-1][-1].stop) == piece[:2]:
            runs[-1].append(piece)
        else:
            runs.append([piece])
    return {
        f"{run[0].signature}.{run[0].first}.{name}": array
        for run in runs
        for name, array in Records.joined([piece.records for piece in run])._asdict().items()
    }


def from_arrays(arrays: Mapping[str, np.ndarray]) -> list[Piece]:
    """Raises KeyError or ValueError if `to_arrays` did not make them."""
    pieces = []
    for stem in dict.fromkeys(name.rpartition(".")[0] for name in arrays):
        signature, first = stem.split(".")
        records = Records(*(arrays[f"{stem}.{name}"] for name in Records._fields))
        if (records.features.ndim, records.by_type.ndim) != (3, 2) or any(part.dtype != float for part in records):
            raise ValueError(f"{stem} does not hold records")
        pieces.append(Piece(signature, int(first), records))
    return pieces
