"""Sends setups to a cluster, each large array only once.

This is the one place where rbjax pickles, and only between a user's own client and workers, as Dask itself does. The
scheduler keeps what it was sent, so a worker that joins late or takes over from a lost one gets it too.
"""

import io
import pickle
import sys
import sysconfig
import weakref
from typing import Any

import numpy as np

from rbjax.engines.setup import Setup

_LARGE_BYTES = 2**18


class Shipper:
    """Holds the future of each object that it has sent, for as long as that object lives."""

    def __init__(self, client: Any) -> None:
        self._client, self._futures = client, dict[int, Any]()

    def send(self, thing: Setup | np.ndarray) -> Any:
        """The future of a copy on the cluster."""
        if id(thing) not in self._futures:
            data, parts = _pickled(thing)
            self._futures[id(thing)] = self._client.submit(_unpickled, data, *map(self.send, parts), pure=False)
            weakref.finalize(thing, self._futures.pop, id(thing), None).atexit = False
        return self._futures[id(thing)]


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

    file = getattr(module, "__file__", None)
    installed = file is None or "-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
    if not installed and module.__name__.partition(".")[0] != "rbjax":
        cloudpickle.register_pickle_by_value(module)


def _unpickled(data: bytes, *parts: Any) -> Any:
    class Unpickler(pickle.Unpickler):
        """Puts each part back in place of its number."""

        def persistent_load(self, number: int) -> Any:
            return parts[number]

    return Unpickler(io.BytesIO(data)).load()
