"""Finished replications, by the signature of their run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rbjax import __version__
from rbjax.engines.jobs import Records
from rbjax.engines.tallies import Totals


class Piece(NamedTuple):
    """The records of consecutive replications, from number `first` on, with the `seconds` that they took and the
    `device` that ran them.
    """

    signature: str
    first: int
    records: Records
    seconds: float
    device: str

    @property
    def stop(self) -> int:
        """The number after that of its last replication."""
        return self.first + self.records.replications

    def between(self, first: int, stop: int) -> "Piece":
        """The part that lies between these replication numbers."""
        first, stop = max(first, self.first), min(stop, self.stop)
        records = self.records.between(first - self.first, stop - self.first)
        seconds = self.seconds * (stop - first) / self.records.replications
        return self._replace(first=first, records=records, seconds=seconds)


class Ledger:
    """Pieces, which may overlap or leave gaps."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self._pieces: dict[str, list[Piece]] = defaultdict(list)
        self.add(pieces)

    def add(self, pieces: Iterable[Piece]) -> None:
        """Takes in more."""
        for piece in pieces:
            self._pieces[piece.signature].append(piece)

    def missing(self, signature: str, count: int) -> Iterator[range]:
        """The stretches of a run's first `count` replications that are not here."""
        reached = 0
        for piece in self._cover(signature, count):
            if reached < piece.first:
                yield range(reached, piece.first)
            reached = piece.stop
        if reached < count:
            yield range(reached, count)

    def first(self, signature: str, count: int) -> Records:
        """These replications, which must all be here."""
        return Records.joined([piece.records for piece in self._cover(signature, count)])

    def seconds(self, signature: str, count: int) -> float:
        """The time spent on those of these replications that are here."""
        return sum(piece.seconds for piece in self._cover(signature, count))

    def devices(self, signature: str, count: int) -> set[str]:
        """Those that ran these replications."""
        return {piece.device for piece in self._cover(signature, count)}

    def _cover(self, signature: str, count: int) -> Iterator[Piece]:
        """Pieces in order, none of which overlap."""
        reached = 0
        for piece in sorted(self._pieces[signature], key=lambda piece: piece.first):
            if (first := max(reached, piece.first)) < min(piece.stop, count):
                yield piece.between(first, count)
                reached = piece.stop


def to_arrays(pieces: Iterable[Piece]) -> dict[str, np.ndarray]:
    """Named SIGNATURE.FIRST.FIELD, with neighbouring pieces joined."""
    stretches: list[list[Piece]] = []
    for piece in sorted(pieces, key=lambda piece: (piece.signature, piece.first)):
        last = stretches[-1][-1] if stretches else None
        if last and (last.signature, last.stop, last.device) == (piece.signature, piece.first, piece.device):
            stretches[-1].append(piece)
        else:
            stretches.append([piece])
    arrays: dict[str, np.ndarray] = {}
    for stretch in stretches:
        fields = dict[str, Any](Records.joined([piece.records for piece in stretch]))
        fields["seconds"] = np.float64(sum(piece.seconds for piece in stretch))
        fields["device"], fields["version"] = np.str_(stretch[0].device), np.str_(__version__)
        arrays |= {f"{stretch[0].signature}.{stretch[0].first}.{name}": array for name, array in fields.items()}
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> list[Piece]:
    """Those that this release saved. Another may have had faults, or drawn other numbers.

    Raises KeyError, TypeError or ValueError if `to_arrays` did not make them.
    """
    by_piece, pieces = defaultdict[tuple[str, str], Records](Records), []
    for name, array in arrays.items():
        signature, first, field = name.split(".", 2)
        by_piece[signature, first][field] = array
    for (signature, first), records in by_piece.items():
        if str(records.pop("version", None)) != __version__:
            continue
        seconds, device = float(records.pop("seconds")), str(records.pop("device"))
        if any(records[name].ndim != 3 or records[name].dtype != float for name in Totals._fields):
            raise ValueError(f"{signature} has no records")
        pieces.append(Piece(signature, int(first), records, seconds, device))
    return pieces
