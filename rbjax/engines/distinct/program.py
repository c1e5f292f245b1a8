"""The compiled program: some steps of all the arms in all the lanes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from rbjax.engines import measures
from rbjax.engines.distinct.codes import MOST_OPTIONS, Block, Coding, chosen, in_blocks, sums_over_arms
from rbjax.engines.distinct.prefix import Prefix
from rbjax.engines.distinct.ranking import Ranking
from rbjax.engines.jobs import Phase
from rbjax.engines.per_arm.loop import Model
from rbjax.sampling import alias, streams
from rbjax.sampling.fusion import lookup, stage
from rbjax.sampling.streams import Purpose

# The steps of a *round* are measured together, so that the tables of the features pass through the cache only once.
ROUND = 8

Rule = Prefix | Ranking


class Tables(NamedTuple):
    """In the order of `Coding.rows`: the alias table of `moves`, the `features`, and their `ends` at offset 0."""

    moves: Any
    features: tuple[Any, ...]
    ends: Any


class Progress(NamedTuple):
    """The `states` [width, lanes], the `totals` [lanes, columns, 2] as limbs, and the first feature that each arm
    `earned` [width, lanes].
    """

    states: Any
    totals: Any
    earned: Any


class _Round(NamedTuple):
    """The `states` now, and the `history` [ROUND, width, lanes] of codes."""

    states: jax.Array
    history: jax.Array


def advance(
    states: jax.Array, earned: jax.Array, rule: Rule, memory: Any, model: Model, tables: Tables, phase: Phase
) -> Progress:
    """Runs the steps of `phase`. The totals are of those steps alone, and end with the end terms."""
    coding, key = rule.coding, model.steps.keys[:, :, Purpose.MOVES].T

    def one_round(number: jax.Array, before: Progress) -> Progress:
        def one_step(index: jax.Array, so_far: _Round) -> _Round:
            clock = phase.clock + number * ROUND + index
            codes = stage(rule.choose(model, memory, so_far.states, clock))
            history = lax.dynamic_update_index_in_dim(so_far.history, codes, index, 0, allow_negative_indices=False)
            return _Round(_moved(coding, tables.moves, so_far.states, codes, key, clock), history)

        steps = jnp.minimum(phase.steps - number * ROUND, ROUND)
        blank = _Round(before.states, jnp.full((ROUND, *states.shape), coding.nothing))
        done = lax.fori_loop(jnp.int32(0), steps, one_step, blank)
        after = before._replace(states=done.states)
        return lax.cond(phase.measuring, lambda: _measured(coding, tables.features, done.history, after), lambda: after)

    no_totals = jnp.zeros((states.shape[1], sum(table.shape[1] for table in tables.features), 2), jnp.int64)
    last = lax.fori_loop(jnp.int32(0), -(-phase.steps // ROUND), one_round, Progress(states, no_totals, earned))
    return last._replace(totals=jnp.hstack([last.totals, _end_terms(coding, tables.ends, states, last.states)]))


def _moved(
    coding: Coding, moves: Any, states: jax.Array, codes: jax.Array, key: jax.Array, clock: jax.Array
) -> jax.Array:
    """The next states. As in `streams.words`, each counter gives a word to an arm in each half of the width."""
    half = coding.width // 2

    def move(block: Block, moved: jax.Array) -> jax.Array:
        for side, words in zip((block, block.after(half)), streams.word_pairs(key, block.arms, clock), strict=True):
            moved = side.into(moved, stage(_drawn(coding, moves, side, side.of(codes), words).astype(moved.dtype)))
        return moved

    return in_blocks(half, 2 * codes.shape[-1], move, states)


def _drawn(coding: Coding, moves: Any, block: Block, codes: jax.Array, words: jax.Array) -> jax.Array:
    """The next states of one block."""
    columns = moves.shape[1]
    if coding.states > 2 or coding.actions * coding.states * columns > MOST_OPTIONS:
        return alias.draw(moves, stage(coding.rows(codes, block.arms)), words)
    layers, words = stage((block.of(moves[:-1].reshape(coding.actions, coding.width, -1)), words))
    options = [layer[:, entry, None] for layer in layers for entry in range(layer.shape[1])]
    return alias.outcome(chosen(options, codes * jnp.uint32(columns) + (words & (columns - 1))), words, columns)


def _measured(coding: Coding, features: tuple[Any, ...], history: jax.Array, progress: Progress) -> Progress:
    """With the features of a round added."""

    def add(block: Block, so_far: Progress) -> Progress:
        rows = block.own_rows(coding, history)
        by_arm = [stage(lookup(table, rows).sum(axis=0)) for table in features]
        totals = so_far.totals + measures.limbs(jnp.hstack([stage(sums.sum(axis=0)) for sums in by_arm]))
        earned = block.into(so_far.earned, block.of(so_far.earned) + by_arm[0][..., 0])
        return Progress(so_far.states, totals, earned)

    return in_blocks(coding.width, history.shape[-1] * ROUND // 2, add, progress)


def _end_terms(coding: Coding, ends: Any, first: jax.Array, last: jax.Array) -> jax.Array:
    """[lanes, bands, 2]: h of the first states, less h of the last."""

    def add(block: Block, total: jax.Array) -> jax.Array:
        before, after = (sums_over_arms(ends, block.own_rows(coding, coding.codes(each, 0))) for each in (first, last))
        return total + measures.limbs((before - after).sum(axis=0))

    width, lanes = first.shape
    return in_blocks(width, lanes, add, jnp.zeros((lanes, ends.shape[1], 2), jnp.int64))
