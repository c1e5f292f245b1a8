"""A bounded store for what is costly to work out again."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """Values by a key that must say all that went into them. Past `capacity`, the one unused for longest is dropped.

    A copy or a pickle of a memo is empty.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = capacity
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """The value for `key`, made if need be. Other threads wait meanwhile."""
        with self._lock:
            if key not in self._values:
                self._values[key] = make()
            self._values.move_to_end(key)
            if self.capacity is not None and len(self._values) > self.capacity:
                self._values.popitem(last=False)
            return self._values[key]

    def __reduce__(self) -> tuple[type["Memo"], tuple[int | None]]:
        return Memo, (self.capacity,)
