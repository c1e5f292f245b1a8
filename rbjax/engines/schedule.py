"""How work is laid out on a device. A schedule changes speed and memory, never a result."""

from dataclasses import dataclass

SCHEDULES = ("cpu", "gpu")
ARMS_IN_CACHE = 2**14

# Rough figures, which decide only where work is placed. Those for a card are guesses from its data sheet.
SECONDS_PER_WORK_ON_A_CORE = 1.3e-9
SECONDS_PER_WORK_ON_A_CARD = 2e-11
SECONDS_PER_KERNEL = 5e-6


@dataclass(frozen=True)
class Schedule:
    """A `staged` schedule suits a CPU: small batches that stay in cache, with steps cut into stages that vectorise.

    The other kind suits a GPU: batches that fill the card, fully fused. A batch holds about `arms_at_once` arms, and
    the work is shared among this many `processors`, which are cores or cards.
    """

    staged: bool
    arms_at_once: int = ARMS_IN_CACHE
    processors: int = 1

    def share(self, total: int) -> int:
        """What each processor would get of `total`."""
        return -(-total // self.processors)


def power_of_four(count: int) -> int:
    """The least one that holds `count`. Sizes are rounded up to these, so that few programs are compiled."""
    return 4 ** -(-(count - 1).bit_length() // 2)
