"""Sends setups to a cluster, each large array only once.

Only here does rbjax pickle, and only between a user's own client and workers, as Dask itself does. The
scheduler keeps what it was sent, so a worker that joins late or takes over from a lost one gets it too.
"""

import io
import pickle
import sys
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rbjax.engines.setup import Setup
from rbjax.memo import Memo
from rbjax.runtime.contents import is_users

_LARGE_BYTES = 2**18


@dataclass(frozen=True, eq=False)
class Parcel:
    """A setup's pickle, and the `parts` that it refers to by number.

    A pickle can hold a user's code, which crashes any other version of Python. So Dask moves it about unopened, and a
    worker opens it only once it has checked its own version.
    """

    data: bytes
    parts: Sequence["Parcel | np.ndarray"]
    _opened: Memo = field(default_factory=Memo, init=False, repr=False)

    def open(self) -> Setup:
        """The same setup each time, so that a worker makes its tables once."""
        return self._opened.get(None, lambda: _unpickled(self.data, *self.parts))


class Shipper:
    """Holds the future of each object that it has sent, for as long as that object lives."""

    def __init__(self, client: Any) -> None:
        self._client, self._futures = client, dict[int, Any]()

    def send(self, thing: Setup | np.ndarray) -> Any:
        """The future of a setup's parcel, or of an array's copy, on the cluster."""
        if id(thing) not in self._futures:
            weakref.finalize(thing, self._futures.pop, id(thing), None).atexit = False
        elif not self._futures[id(thing)].cancelled():
            return self._futures[id(thing)]
        data, parts = _pickled(thing)
        receive = _parcel if isinstance(thing, Setup) else _unpickled
        self._futures[id(thing)] = self._client.submit(receive, data, *map(self.send, parts), pure=False)
        return self._futures[id(thing)]

    def futures(self) -> list[Any]:
        """Of all that has been sent."""
        return list(self._futures.values())

    def release(self) -> None:
        """Lets the cluster forget it all. Until then, one that adapts keeps a worker to hold it."""
        while self._futures:
            self._futures.popitem()[1].release()


def _parcel(data: bytes, *parts: Any) -> Parcel:
    return Parcel(data, parts)


def _pickled(thing: Any) -> tuple[bytes, list[Any]]:
    """Its bytes, and the large arrays and other setups that those refer to by number."""
    import cloudpickle

    parts: list[Any] = []

    class Pickler(cloudpickle.Pickler):
        """Writes a number in place of each part that is sent on its own."""

        def persistent_id(self, part: Any) -> int | None:
            if isinstance(part, type):
                _send_by_value_if_users(sys.modules.get(part.__module__))
            is_large = isinstance(part, np.ndarray) and part.nbytes >= _LARGE_BYTES
            if part is thing or not (is_large or isinstance(part, Setup)):
                return None
            parts.append(part)
            return len(parts) - 1

    Pickler(buffer := io.BytesIO()).dump(thing)
    return buffer.getvalue(), parts


def _send_by_value_if_users(module: Any) -> None:
    """A worker cannot import a module that lies in the user's own folder, so its code is sent along."""
    import cloudpickle

    if getattr(module, "__file__", None) and is_users(module):
        cloudpickle.register_pickle_by_value(module)


def _unpickled(data: bytes, *parts: Any) -> Any:
    class Unpickler(pickle.Unpickler):
        """Puts each part back in place of its number."""

        def persistent_load(self, number: int) -> Any:
            return part.open() if isinstance(part := parts[number], Parcel) else part

    return Unpickler(io.BytesIO(data)).load()
