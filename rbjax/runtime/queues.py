"""Work that waits its turn, whether for this machine's threads or for a cluster."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from queue import Empty, SimpleQueue
from typing import Any, Generic, NamedTuple, TypeVar

from rbjax.engines.jobs import Job, Records
from rbjax.errors import Failure

Item = TypeVar("Item")
_POLL_SECONDS = 0.25


class Seconds(NamedTuple):
    """How long a thread was `busy` running, and how long it was `compiling` or waiting for another that was."""

    busy: float
    compiling: float


class Finished(NamedTuple):
    """`outcome` is the records, or why there are none. `seconds` is the job's share of one of so many `threads`."""

    job: Job
    outcome: Records | Failure
    device: str
    threads: int
    seconds: Seconds


class WorkQueue(ABC, Generic[Item]):
    """Items that are `waiting`, and those that are `running`, by their futures."""

    def __init__(self, items: Iterable[Item]) -> None:
        self.waiting, self.running = deque(items), dict[Any, Item]()

    @abstractmethod
    def capacity(self) -> int:
        """How many items may be handed out at once. It is asked often, and may raise an error that ends all work."""

    @abstractmethod
    def submit(self, item: Item) -> Any:
        """Hands one out, and returns its future."""

    @abstractmethod
    def collect(self, item: Item, future: Any) -> list[Finished]:
        """What an item gave, once its future is done. It may put items back among those that wait."""

    @abstractmethod
    def stop(self) -> None:
        """Calls off all that has not finished."""


def results(queues: Sequence[WorkQueue[Any]]) -> Iterator[list[Finished]]:
    """Keeps all the queues busy. It gives the pieces as they finish, and an empty list now and then."""
    done: SimpleQueue[tuple[WorkQueue[Any], Any]] = SimpleQueue()
    while any(queue.waiting or queue.running for queue in queues):
        for queue in queues:
            room = queue.capacity() - len(queue.running)
            for _ in range(min(room, len(queue.waiting))):
                future = queue.submit(item := queue.waiting.popleft())
                queue.running[future] = item
                future.add_done_callback(lambda future, queue=queue: done.put((queue, future)))
        try:
            queue, future = done.get(timeout=_POLL_SECONDS)
        except Empty:
            yield []
        else:
            yield queue.collect(queue.running.pop(future), future)
