"""Adds up the payoffs of the steps, so that their tables pass through the cache as seldom as can be."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import tallies
from rbjax.engines.distinct.codes import ARMS_PER_SUM, Block, Coding, in_blocks, sums_over_arms
from rbjax.engines.jobs import Phase
from rbjax.sampling.fusion import at_step, lookup, stored

STEPS_TOGETHER = 8  # Their payoffs are looked up in one pass.
_MOST_CODES = 8  # With more, counting them is no faster.

# From a step's index in the call and the states, to the next states and the step's codes.
StepFunction = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]


class DistinctTables(NamedTuple):
    """In the order of `Coding.rows`: the alias table of `moves` and the `payoffs`' parts by step, and their `ends` at
    offset 0. For observers there are the rows' `sources` too.
    """

    moves: Any
    payoffs: tuple[Any, ...]
    ends: Any
    sources: Any


class Carry(NamedTuple):
    """The `states` [width, lanes], the `tally` as halves, what each arm `earned` [width, lanes], and the `history`
    [steps, width, lanes] of the last few codes.
    """

    states: Any
    tally: Any
    earned: Any
    history: Any


def most_steps(coding: Coding) -> int:
    """Of a call. Where codes may be counted, each count must fit in a byte."""
    return 255 if coding.nothing <= _MOST_CODES else tallies.LONGEST_CALL


def measured_steps(
    step: StepFunction, first: Carry, coding: Coding, tables: DistinctTables, weights: Any, phase: Phase
) -> Carry:
    """Takes the steps of `phase`, and adds them to the tally and the earnings."""
    if len(first.tally) == 1 and tables.sources is None and coding.nothing <= _MOST_CODES:
        return _by_counting(step, first, coding, tables.payoffs, phase)
    return _by_looking_up(step, first, coding, tables, weights, phase)


def _by_counting(step: StepFunction, first: Carry, coding: Coding, payoffs: tuple[Any, ...], phase: Phase) -> Carry:
    """Counts how often each arm has each code, four counts to a word, and looks the payoffs up once."""
    words = jnp.arange(-(-int(coding.nothing) // 4), dtype=jnp.uint32)[:, None, None]

    def one_step(index: jax.Array, carried: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        states, codes = step(index, carried[0])
        # A shift by 32 or more gives zero.
        return states, carried[1] + (jnp.uint32(1) << 8 * (codes - 4 * words))

    no_counts = jnp.zeros((len(words), *first.states.shape), jnp.uint32)
    states, counts = lax.fori_loop(jnp.int32(0), phase.steps, one_step, (first.states, no_counts))

    def add(block: Block, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        by_arm = _counted_payoffs(coding, payoffs, block, counts)
        by_sum = stored(by_arm.reshape(len(by_arm), -1, ARMS_PER_SUM, by_arm.shape[-1]).sum(axis=2))
        tally = sums[0] + tallies.halves(by_sum).sum(axis=1).swapaxes(0, 1)
        return tally, block.into(sums[1], block.of(sums[1]) + by_arm[0])

    sums = (first.tally, first.earned)
    measured = partial(in_blocks, coding.width, 4 * states.shape[1], add, sums)
    tally, earned = lax.cond(phase.measuring, measured, lambda: sums)
    return Carry(states, tally, earned, None)


def _counted_payoffs(coding: Coding, payoffs: tuple[Any, ...], block: Block, counts: jax.Array) -> jax.Array:
    """[columns, arms, lanes], for the block's own arms."""
    own, total = stored(jnp.where(block.arms >= block.new, block.of(counts), 0)), jnp.int64(0)
    for code in range(coding.nothing):
        rows = coding.rows(jnp.uint8(code), block.arms)
        entries = stored(jnp.dstack([lookup(part[0], rows) for part in payoffs]).transpose(2, 0, 1))
        total += entries * ((own[code // 4] >> 8 * (code % 4)) & 255)
    return stored(total)


def _by_looking_up(
    step: StepFunction, first: Carry, coding: Coding, tables: DistinctTables, weights: Any, phase: Phase
) -> Carry:
    """Looks up the payoffs of every few steps."""
    blank = jnp.full((STEPS_TOGETHER, *first.states.shape), coding.nothing)

    def some_steps(number: jax.Array, before: Carry) -> Carry:
        def one_step(index: jax.Array, so_far: Carry) -> Carry:
            states, codes = step(number * STEPS_TOGETHER + index, so_far.states)
            history = lax.dynamic_update_index_in_dim(so_far.history, codes, index, 0, allow_negative_indices=False)
            return Carry(states, None, None, history)

        steps = jnp.minimum(phase.steps - number * STEPS_TOGETHER, STEPS_TOGETHER)
        done = lax.fori_loop(jnp.int32(0), steps, one_step, Carry(before.states, None, None, blank))
        sums = (before.tally, before.earned)
        measured = partial(_measured, coding, tables.payoffs, done.history, phase, weights, *sums)
        history = None if before.history is None else done.history
        tally, earned = lax.cond(phase.measuring, measured, lambda: sums)
        return Carry(done.states, tally, earned, history)

    first = first._replace(history=None if tables.sources is None else blank)
    return lax.fori_loop(jnp.int32(0), -(-phase.steps // STEPS_TOGETHER), some_steps, first)


def _measured(
    coding: Coding, payoffs: tuple[Any, ...], history: jax.Array, phase: Phase, weights: Any, tally: Any, earned: Any
) -> tuple[jax.Array, jax.Array]:
    """The `tally` and what each arm `earned`, with the steps of the `history` added."""
    steps = phase.step + jnp.arange(STEPS_TOGETHER, dtype=jnp.int32)[:, None, None]

    def add(block: Block, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        rows = block.own_rows(coding, history)
        if len(tally) == 1:
            by_arm = [stored(lookup(*at_step(part, steps, rows)).sum(axis=0)) for part in payoffs]
            by_slot, rewards = [stored(each.sum(axis=0))[None] for each in by_arm], by_arm[0][..., 0]
        else:
            by_part = [sums_over_arms(*at_step(part, steps, rows)) for part in payoffs]
            by_slot = [stored(each.reshape(len(tally), -1, *each.shape[1:]).sum(axis=1)) for each in by_part]
            # Only a run's first replications need this second lookup. The others are given no weights.
            looked_up = partial(_rewards, payoffs[0], steps, rows, weights)
            rewards = lax.cond(weights.any(), looked_up, lambda: block.of(earned) * 0)
        return sums[0] + tallies.halves(jnp.dstack(by_slot)), block.into(sums[1], block.of(sums[1]) + rewards)

    return in_blocks(coding.width, history.shape[-1] * STEPS_TOGETHER // 2, add, (tally, earned))


def _rewards(payoffs: Any, steps: jax.Array, rows: jax.Array, weights: Any) -> jax.Array:
    """Each arm's, over those `steps`."""
    by_step = lookup(*at_step(payoffs, steps, rows))[..., 0]
    return tallies.weighted(by_step, weights[:, None, None]).sum(axis=0)


def end_terms(coding: Coding, ends: Any, first: jax.Array, last: jax.Array) -> jax.Array:
    """[lanes, tiers, 2]: h of the first states, less h of the last."""

    def add(block: Block, total: jax.Array) -> jax.Array:
        before, after = (sums_over_arms(ends, block.own_rows(coding, coding.codes(each, 0))) for each in (first, last))
        return total + tallies.halves((before - after).sum(axis=0))

    width, lanes = first.shape
    return in_blocks(width, lanes, add, jnp.zeros((lanes, ends.shape[1], 2), jnp.int64))
