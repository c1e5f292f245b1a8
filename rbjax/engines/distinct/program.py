"""The compiled program: some steps of all the arms in all the lanes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import tallies
from rbjax.engines.distinct.codes import ARMS_PER_SUM, MOST_OPTIONS, Block, Coding, chosen, in_blocks, sums_over_arms
from rbjax.engines.distinct.prefix import Prefix
from rbjax.engines.distinct.ranking import RankTree
from rbjax.engines.jobs import Phase
from rbjax.engines.per_arm.loop import Constants
from rbjax.sampling import alias, streams
from rbjax.sampling.fusion import at_step, lookup, stored
from rbjax.sampling.streams import Purpose

# So many steps are measured together, so that the tables of the payoffs pass through the cache only once.
STEPS_TOGETHER = 8

MOST_STEPS = 248  # Of a call, so that a count of them fits in a byte.
_MOST_CODES = 8  # With more, counting them is no faster.

Rule = Prefix | RankTree
StepFunction = Callable[[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]  # Gives the next states, and the codes.


class DistinctTables(NamedTuple):
    """In the order of `Coding.rows`: the alias table of `moves`, the `payoffs`' parts, and their `ends` at offset 0.

    For observers there are the rows' `sources` too.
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


def advance(
    start: Carry,
    rule: Rule,
    memory: Any,
    constants: Constants,
    tables: DistinctTables,
    weights: Any,
    phase: Phase,
    *,
    slots: int,
) -> Carry:
    """Runs the steps of `phase`. The tally is of those alone. For observers, the history is returned as rows."""
    coding, key = rule.coding, constants.steps.keys[:, :, Purpose.MOVES].T

    def step(index: jax.Array, states: jax.Array) -> tuple[jax.Array, jax.Array]:
        codes = stored(rule.choose(constants, memory, states, phase.clock + index))
        return _moved(coding, tables.moves, states, codes, key, phase.clock + index), codes

    no_tally = jnp.zeros((slots, start.states.shape[1], sum(part.shape[-1] for part in tables.payoffs), 2), jnp.int64)
    run = _by_counting if slots == 1 and tables.sources is None and coding.nothing <= _MOST_CODES else _by_looking_up
    last = run(step, start._replace(tally=no_tally), coding, tables, weights, phase)
    ends = tallies.in_first_slot(_end_terms(coding, tables.ends, start.states, last.states), slots)
    if last.history is not None:
        rows = lookup(tables.sources, coding.rows(last.history, jnp.arange(coding.width, dtype=jnp.int32)[:, None]))
        last = last._replace(history=stored(rows).swapaxes(1, 2))
    return last._replace(tally=jnp.concatenate([last.tally, ends], axis=2))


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


def _by_counting(
    step: StepFunction, first: Carry, coding: Coding, tables: DistinctTables, weights: Any, phase: Phase
) -> Carry:
    """Counts how often each arm has each code, in a byte, and looks the payoffs up once. The steps must be alike."""
    words = jnp.arange(-(-int(coding.nothing) // 4), dtype=jnp.uint32)[:, None, None]

    def one_step(index: jax.Array, carried: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        states, codes = step(index, carried[0])
        return states, carried[1] + (jnp.uint32(1) << 8 * (codes - 4 * words))

    nothing = jnp.zeros((len(words), *first.states.shape), jnp.uint32)
    states, counts = lax.fori_loop(jnp.int32(0), phase.steps, one_step, (first.states, nothing))

    def add(block: Block, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        own, table = (
            stored(jnp.where(block.arms >= block.new, block.of(counts), 0)),
            jnp.hstack([part[0] for part in tables.payoffs]),
        )
        by_code = stored(
            [
                lookup(table, coding.rows(jnp.uint8(code), block.arms)).transpose(2, 0, 1)
                for code in range(coding.nothing)
            ]
        )
        by_arm = stored(sum(each * ((own[code // 4] >> 8 * (code % 4)) & 255) for code, each in enumerate(by_code)))
        by_sum = stored(by_arm.reshape(len(by_arm), -1, ARMS_PER_SUM, by_arm.shape[-1]).sum(axis=2))
        return sums[0] + tallies.halves(by_sum).sum(axis=1).swapaxes(0, 1), block.into(
            sums[1], block.of(sums[1]) + by_arm[0]
        )

    sums = (first.tally, first.earned)
    measured = partial(in_blocks, coding.width, 4 * states.shape[1], add, sums)
    return Carry(states, *lax.cond(phase.measuring, measured, lambda: sums), None)


def _moved(
    coding: Coding, moves: Any, states: jax.Array, codes: jax.Array, key: jax.Array, clock: jax.Array
) -> jax.Array:
    """The next states. As in `streams.words`, each counter gives a word to an arm in each half of the width."""
    half = coding.width // 2

    def move(block: Block, moved: jax.Array) -> jax.Array:
        for side, words in zip((block, block.after(half)), streams.word_pairs(key, block.arms, clock), strict=True):
            moved = side.into(moved, stored(_drawn(coding, moves, side, side.of(codes), words).astype(moved.dtype)))
        return moved

    return in_blocks(half, 2 * codes.shape[-1], move, states)


def _drawn(coding: Coding, moves: Any, block: Block, codes: jax.Array, words: jax.Array) -> jax.Array:
    """The next states of one block."""
    columns = moves.shape[1]
    if coding.states > 2 or coding.actions * coding.states * columns > MOST_OPTIONS:
        return alias.draw(moves, stored(coding.rows(codes, block.arms)), words)
    layers, words = stored((block.of(moves[:-1].reshape(coding.actions, coding.width, -1)), words))
    options = [layer[:, entry, None] for layer in layers for entry in range(layer.shape[1])]
    return alias.outcome(chosen(options, codes * jnp.uint32(columns) + (words & (columns - 1))), words, columns)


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
            looked_up = partial(_rewards, payoffs[0], rows, weights)
            rewards = lax.cond(weights.any(), looked_up, lambda: block.of(earned) * 0)
        return sums[0] + tallies.halves(jnp.dstack(by_slot)), block.into(sums[1], block.of(sums[1]) + rewards)

    return in_blocks(coding.width, history.shape[-1] * STEPS_TOGETHER // 2, add, (tally, earned))


def _rewards(payoffs: Any, rows: jax.Array, weights: Any) -> jax.Array:
    """Each arm's, over the steps of `rows`."""
    by_step = lookup(*at_step(payoffs, 0, rows))[..., 0]
    return tallies.weighted(by_step, weights[:, None, None]).sum(axis=0)


def _end_terms(coding: Coding, ends: Any, first: jax.Array, last: jax.Array) -> jax.Array:
    """[lanes, tiers, 2]: h of the first states, less h of the last."""

    def add(block: Block, total: jax.Array) -> jax.Array:
        before, after = (sums_over_arms(ends, block.own_rows(coding, coding.codes(each, 0))) for each in (first, last))
        return total + tallies.halves((before - after).sum(axis=0))

    width, lanes = first.shape
    return in_blocks(width, lanes, add, jnp.zeros((lanes, ends.shape[1], 2), jnp.int64))
