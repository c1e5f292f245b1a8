"""Asks a count rule for its decisions from the host, for exact values and for the mean field."""

from typing import Any

import jax
import numpy as np

from rbjax import programs
from rbjax.engines.per_arm.engine import traced_for
from rbjax.engines.setup import Setup
from rbjax.policies.counting.allocation import Allocation, Settled
from rbjax.policies.counting.count_rule import Context, CountRule, real_limits
from rbjax.policies.faults import Fault
from rbjax.problems.timetable import at
from rbjax.sampling.streams import replication_keys


class Decider:
    """Keeps a rule's `memory` from one step to the next. Its lanes all have the same N.

    A rule in whole arms is told the time only if it is `timed`, and gets random numbers only if it is `random` too.
    """

    def __init__(self, setup: Setup, rule: CountRule, arms: int, *, timed: bool, random: bool) -> None:
        self.rule, self.arms, self.memory, self._timed, self._random = rule, arms, None, timed, random
        self._tables, self._limits = rule.count_tables(setup.problem), real_limits(setup.problem, arms)[..., None]
        self._program_key = traced_for(setup, 1).program_key

    def allocate(self, groups: np.ndarray, step: int) -> Allocation:
        """The decisions for `groups` [groups, lanes]."""
        limits, lanes = at(self._limits, step), groups.shape[1]
        if not self.rule.in_whole_arms:
            return self.rule.allocate_groups(self._tables, (), groups, Context(self.arms, limits, step + 1))[0]
        keys = replication_keys(0, self.arms, range(lanes)) if self._random else None
        first, now = (np.int32(clock) if self._timed else None for clock in (0, step + 1))
        context = Context(np.full(lanes, float(self.arms)), np.repeat(limits, lanes, axis=1), first, keys)
        groups = groups.astype(float)
        if self.memory is None:
            self.memory = programs.run(_first_memory, self.rule, groups, context, program_key=self._program_key)
        given = (self.rule, self._tables, self.memory, groups, context._replace(clock=now))
        rows, self.memory, kind = programs.run(_allocate, *given, program_key=self._program_key)
        Fault(kind, np.full(lanes, step)).raise_if_any(self.rule)
        return Settled(np.asarray(rows))


def _first_memory(rule: CountRule, groups: jax.Array, context: Context) -> Any:
    return rule.first_memory(groups, context)


def _allocate(rule: CountRule, tables: Any, memory: Any, groups: jax.Array, context: Context) -> tuple[Any, Any, Any]:
    allocation, memory = rule.allocate_groups(tables, memory, groups, context)
    return allocation.mean(), memory, rule.fault_in(allocation.mean(), groups, context)
