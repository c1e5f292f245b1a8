"""The compiled program: some steps of all the arms in all the lanes."""

from typing import Any

import jax
import jax.numpy as jnp

from rbjax.engines import tallies
from rbjax.engines.distinct.codes import MOST_OPTIONS, Block, Coding, chosen, in_blocks
from rbjax.engines.distinct.measuring import Carry, DistinctTables, end_terms, measured_steps
from rbjax.engines.distinct.prefix import Prefix
from rbjax.engines.distinct.ranking import RankTree
from rbjax.engines.jobs import Phase
from rbjax.engines.per_arm.loop import Constants
from rbjax.sampling import alias, streams
from rbjax.sampling.fusion import at_clock, lookup, stored
from rbjax.sampling.streams import Purpose

Rule = Prefix | RankTree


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
        clock = phase.clock + index
        codes = stored(rule.choose(constants, memory, states, clock))
        return _moved(coding, at_clock(tables.moves, clock), states, codes, key, clock), codes

    no_tally = jnp.zeros((slots, start.states.shape[1], sum(part.shape[-1] for part in tables.payoffs), 2), jnp.int64)
    last = measured_steps(step, start._replace(tally=no_tally), coding, tables, weights, phase)
    ends = tallies.in_first_slot(end_terms(coding, tables.ends, start.states, last.states), slots)
    if last.history is not None:
        rows = lookup(tables.sources, coding.rows(last.history, jnp.arange(coding.width, dtype=jnp.int32)[:, None]))
        last = last._replace(history=stored(rows).swapaxes(1, 2))
    return last._replace(tally=jnp.concatenate([last.tally, ends], axis=2))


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
