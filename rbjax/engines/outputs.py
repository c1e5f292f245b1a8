"""Outputs turn what a batch does into named records. Those here work on every engine."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax
import numpy as np

from rbjax.engines.interface import Batch, Call
from rbjax.engines.jobs import Records
from rbjax.engines.tallies import Totals


class Output(ABC):
    """Follows one batch through its windows. It is made at the end of the burn-in."""

    # Whether it needs each step in a slot of its own, and whether it reads states, and so needs one setup and N.
    is_stepwise: ClassVar[bool] = False
    reads_states: ClassVar[bool] = False

    def __init__(self, batch: Batch[Any], name: str) -> None:
        self.batch, self.name, self.found = batch, name, list[Any]()

    def add(self, call: Call) -> None:  # noqa: B027
        """Is told after each call."""

    def close_window(self) -> None:  # noqa: B027
        """Is told after each window."""

    @abstractmethod
    def records(self) -> Records:
        """For all the batch's replications."""


class WindowTotals(Output):
    """The `Totals` of each window. No result depends on how its steps were cut into calls."""

    _sum: Any = None

    def add(self, call: Call) -> None:
        """Like steps are added up as integers, and others one by one with their weights."""
        if self.batch.run.has_like_steps:
            return self._add(jax.tree.map(lambda slots: slots.sum(axis=0, keepdims=True), call.tally))
        for slot, weight in enumerate(self.batch.weights(call.phase)[: call.phase.steps]):
            self._add([weight * each[slot : slot + 1] for each in call.totals])

    def _add(self, more: Any) -> None:
        self._sum = more if self._sum is None else jax.tree.map(np.add, self._sum, more)

    def close_window(self) -> None:
        self.found.append(self.batch.totals(0, self._sum) if self.batch.run.has_like_steps else self._sum)
        self._sum = None

    def records(self) -> Records:
        """Only the payoffs and their martingales are needed by window."""
        by_window = [np.stack(each, axis=2)[0] for each in zip(*self.found, strict=True)]
        overall = [each.sum(axis=1, keepdims=True) for each in by_window[2:]]
        return Records(zip(Totals._fields, by_window[:2] + overall, strict=True))


class RewardByStep(Output):
    """[R, steps]: the reward per arm at each measured step, with no weight."""

    is_stepwise = True

    def add(self, call: Call) -> None:
        self.found.append(call.totals.payoffs[..., 0].T.copy())

    def records(self) -> Records:
        return Records({self.name: np.hstack(self.found) / self.batch.each(lambda run: run.arms)[:, None]})


class RewardByType(Output):
    """[R, M]: the total reward of each kind of arm."""

    def records(self) -> Records:
        return Records({self.name: self.batch.reward_by_type()})


class Histograms(Output):
    """[R, windows, S]: the arms in each state as each window begins."""

    reads_states = True

    def __init__(self, batch: Batch[Any], name: str) -> None:
        super().__init__(batch, name)
        self.close_window()

    def close_window(self) -> None:
        self.found.append(self.batch.histogram())

    def records(self) -> Records:
        return Records({self.name: np.stack(self.found[:-1], axis=1)})
