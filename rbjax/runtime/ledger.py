"""Finished replications, by the signature of their run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rbjax.engines.jobs import Records

_UNKNOWN_DEVICE = "unknown"  # The first release saved none.


class Piece(NamedTuple):
    """The records of consecutive replications, from number `first` on, with the `seconds` that they took and the
    `device` that ran them.
    """

    signature: str
    first: int
    records: Records
    seconds: float = 0.0
    device: str = _UNKNOWN_DEVICE

    @property
    def stop(self) -> int:
        """The number after that of its last replication."""
        return self.first + len(self.records.features)

    def between(self, first: int, stop: int) -> "Piece":
        """The part that lies between these replication numbers."""
        first, stop = max(first, self.first), min(stop, self.stop)
        records = self.records.between(first - self.first, stop - self.first)
        return Piece(
            self.signature, first, records, self.seconds * (stop - first) / (self.stop - self.first), self.device
        )


class Extent(NamedTuple):
    """A run's replications up to `stop`, of which the first `detailed` must have their short windows."""

    stop: int
    detailed: int


class Ledger:
    """Pieces, which may overlap or leave gaps."""

    def __init__(self, pieces: Iterable[Piece] = ()) -> None:
        self._pieces: dict[str, list[Piece]] = defaultdict(list)
        self.add(pieces)

    def add(self, pieces: Iterable[Piece]) -> None:
        """Takes in more."""
        for piece in pieces:
            self._pieces[piece.signature].append(piece)

    def missing(self, signature: str, extent: Extent) -> Iterator[range]:
        """The stretches of these replications that are not here."""
        reached = 0
        for piece in self._cover(signature, extent):
            if reached < piece.first:
                yield range(reached, piece.first)
            reached = piece.stop
        if reached < extent.stop:
            yield range(reached, extent.stop)

    def first(self, signature: str, extent: Extent) -> Records:
        """These replications, which must all be here."""
        return Records.joined([piece.records for piece in self._cover(signature, extent)])

    def seconds(self, signature: str, extent: Extent) -> float:
        """The time spent on those of these replications that are here."""
        return sum(piece.seconds for piece in self._cover(signature, extent))

    def devices(self, signature: str, extent: Extent) -> set[str]:
        """Those that ran these replications."""
        return {piece.device for piece in self._cover(signature, extent)}

    def _cover(self, signature: str, extent: Extent) -> Iterator[Piece]:
        """Pieces in order, none of which overlap."""
        count, detailed = extent

        def first_usable(piece: Piece) -> int:
            # The first release saved no short windows.
            return piece.first if len(piece.records.short_windows) else max(piece.first, detailed)

        reached = 0
        for piece in sorted(self._pieces[signature], key=first_usable):
            if (first := max(reached, first_usable(piece))) < min(piece.stop, count):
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
        fields = Records.joined([piece.records for piece in stretch])._asdict()
        fields["seconds"] = np.float64(sum(piece.seconds for piece in stretch))
        fields["device"] = np.str_(stretch[0].device)
        arrays |= {f"{stretch[0].signature}.{stretch[0].first}.{name}": array for name, array in fields.items()}
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> list[Piece]:
    """Raises KeyError, TypeError or ValueError if `to_arrays` did not make them."""
    pieces = []
    for stem in dict.fromkeys(name.rpartition(".")[0] for name in arrays):
        signature, first = stem.split(".")
        short_windows = arrays.get(f"{stem}.short_windows", np.empty((0, 0, 0)))
        records = Records(
            arrays[f"{stem}.features"],
            arrays[f"{stem}.by_type"],
            short_windows,
            arrays.get(f"{stem}.extras", np.empty((0, 0))),
        )
        if [part.ndim for part in records] != [3, 2, 3, 2] or any(part.dtype != float for part in records):
            raise ValueError(f"{stem} does not hold records")
        seconds, device = float(arrays.get(f"{stem}.seconds", 0.0)), str(arrays.get(f"{stem}.device", _UNKNOWN_DEVICE))
        pieces.append(Piece(signature, int(first), records, seconds, device))
    return pieces
