"""A bounded store for what is costly to work out again."""

import hashlib
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass
class _Entry:
    """`made` is empty until the value is there. Whoever is making it holds the `lock`."""

    made: list[Any] = field(default_factory=list)
    lock: Any = field(default_factory=threading.Lock)


class Memo:
    """Values by a key that must say all that went into them. Past `capacity`, the one unused for longest is dropped.

    A copy or a pickle of a memo is empty.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = capacity
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T], stalled: Callable[[float], None] = lambda seconds: None) -> T:
        """The value for `key`, made if need be. Meanwhile, only threads that want the same key wait.

        If the value was not ready, `stalled` is told how many seconds it took to come.
        """
        with self._lock:
            entry = self._entries.get(key) or self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
            if self.capacity is not None and len(self._entries) > self.capacity:
                self._entries.popitem(last=False)
        if not entry.made:
            began = time.perf_counter()
            with entry.lock:
                if not entry.made:
                    entry.made.append(make())
            stalled(time.perf_counter() - began)
        return entry.made[0]

    def __reduce__(self) -> tuple[type["Memo"], tuple[int | None]]:
        return Memo, (self.capacity,)


class ByContent:
    """An object that equals any other made from the same arrays, so that a program compiled for one serves both."""

    def __init__(self, *arrays: Any) -> None:
        numbers = [np.array(each, float) for each in arrays]
        self._content = tuple((each.shape, hashlib.sha256(each.tobytes()).digest()) for each in numbers)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)
