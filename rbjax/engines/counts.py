"""The `counts` engine: for a policy that ignores identity, the counts by class are a Markov chain.

A step is a few multinomial and hypergeometric draws, whatever N is. Counts are float64, which is exact.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from rbjax.engines import count_model
from rbjax.engines.count_model import Ranking, draws_per_step
from rbjax.engines.jobs import Batch, Job, Phase, Run, Setup, features, packed, power_of_four, same_from_any_start
from rbjax.engines.limits import limits
from rbjax.engines.worker import Hardware, Worker
from rbjax.policies.ranked import RankedRule
from rbjax.sampling import discrete
from rbjax.sampling.multinomial import Splits
from rbjax.sampling.streams import Purpose, subkey

DRAWS_PER_CALL = 2**7  # In units of the arms that a batch holds at once.
_CPU_DRAWS = 2**19


class Chain(NamedTuple):
    rule: RankedRule
    ranking: Ranking
    splits: Splits


class Lanes(NamedTuple):
    """One column for each replication. `first` holds the arms by origin."""

    split_keys: Any
    tie_keys: Any
    arms: Any
    limits: Any
    first: Any


def rule_of(setup: Setup) -> RankedRule:
    """The ID policy's arms follow the single-arm policy until they are refused, as in random tie-breaking."""
    return setup.controller if isinstance(setup.controller, RankedRule) else RankedRule.of(setup.single_arm_policy)


@same_from_any_start
def chain(setup: Setup, obedient: bool) -> Chain:
    rule = rule_of(setup)
    stages = count_model.reachable_stages(setup.problem, rule, setup.start, obedient)
    return Chain(rule, Ranking.of(rule), Splits.of(stages))


@same_from_any_start
def has_ties(setup: Setup) -> bool:
    rule = rule_of(setup)
    ranks = rule.ranks()[rule.asking().sum(axis=0) > 0]
    return len(np.unique(ranks)) < len(ranks)


def kinship(run: Run, hardware: Hardware) -> Any:
    return run.setup.owner(chain)


def lanes_for(draws: int, replications: int, hardware: Hardware) -> int:
    """The replications in one program. On a CPU, 64 is as fast as any more."""
    most = min(64, _CPU_DRAWS // draws) if hardware.staged else hardware.arms_at_once // draws
    return power_of_four(max(4, min(replications, most)))


def plan(jobs: Sequence[Job], hardware: Hardware) -> list[tuple[list[Job], int]]:
    share = hardware.share(sum(len(job.replications) for job in jobs))
    lanes = lanes_for(jobs[0].run.setup.derived(draws_per_step), share, hardware)
    return [(batch, lanes) for batch in packed(jobs, min(lanes, share))]


def evolve(rows: jax.Array, model: Chain, lanes: Lanes, clock: jax.Array) -> jax.Array:
    """The next counts by group, from the counts by row; at clock 0, from the start."""
    slots, last = model.splits.last.shape[1], len(model.splits.last) - 1
    classes = len(model.ranking.order) // 2

    def widened(counts: jax.Array) -> jax.Array:
        return jnp.pad(counts, [(0, slots - len(counts)), (0, 0)])

    def retagged(counts: jax.Array) -> jax.Array:
        return widened(jax.vmap(model.rule.retag, in_axes=(1, 0), out_axes=1)(counts[:classes], lanes.arms))

    def one_stage(turn: jax.Array, counts: jax.Array) -> jax.Array:
        if model.rule.retags:
            counts = lax.cond(turn == last, retagged, lambda same: same, counts)
        return model.splits.apply(turn, counts, lanes.split_keys, clock)

    def following(turn: jax.Array) -> jax.Array:
        return jnp.where(turn == last - 2, last, turn + 1)  # The start comes just before the last stage.

    held = (jnp.where(clock == 0, last - 1, 0), jnp.where(clock == 0, widened(lanes.first), widened(rows)))
    counts = lax.while_loop(lambda held: held[0] <= last, lambda held: (following(held[0]), one_stage(*held)), held)[1]
    return counts[: 2 * classes]


def _activate(groups: jax.Array, model: Chain, lanes: Lanes, clock: jax.Array, ties: bool) -> jax.Array:
    """How many of each group are active. Within the one rank that is cut, the choice is hypergeometric."""
    share, size = model.ranking.fill(groups, lanes.arms, lanes.limits)
    if not ties:
        return jnp.minimum(share, groups)
    cut = (share > 0) & (share < size)

    def deal(held: tuple[jax.Array, jax.Array], group: tuple[jax.Array, jax.Array]) -> tuple[tuple, jax.Array]:
        (wanted, left), (number, here) = held, group
        source = discrete.Source(lanes.tie_keys, clock, number)
        contested = ((here > 0) & (here < left)).any()
        draw = lambda: discrete.hypergeometric(source, here, left - here, wanted)  # noqa: E731
        drawn = lax.cond(contested, draw, lambda: jnp.minimum(here, wanted))
        return (wanted - drawn, left - here), drawn

    held = ((share * cut).max(axis=0), (size * cut).max(axis=0))
    drawn = lax.scan(deal, held, (jnp.arange(len(groups)), groups * cut))[1]
    return jnp.where(share == size, groups, drawn)


def advance(
    groups: jax.Array, model: Chain, lanes: Lanes, settings: jax.Array, *, ties: bool
) -> tuple[jax.Array, jax.Array]:
    """Runs some steps. Returns the counts by group, and the visits to each state and action."""
    clock, steps = settings

    def step(index: jax.Array, held: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        rows = count_model.as_rows(held[0], _activate(held[0], model, lanes, clock + index, ties))
        return evolve(rows, model, lanes, clock + index), held[1] + rows

    groups, rows = lax.fori_loop(jnp.int32(0), steps, step, (groups, jnp.zeros((2 * len(groups), groups.shape[1]))))
    return groups, count_model.visits(rows, len(model.rule.merit))


def by_state(groups: np.ndarray, states: int) -> np.ndarray:
    """[R, M·S]."""
    return groups.reshape(-1, states, 2, groups.shape[1]).sum(axis=(0, 2)).T


def lanes_of(batch: Batch, size: int, first: np.ndarray) -> Lanes:
    """Spare lanes hold no arms."""
    keys = batch.keys()
    columns = (
        subkey(keys, Purpose.SPLITS),
        subkey(keys, Purpose.TIES),
        batch.each(lambda run: float(run.arms)),
        batch.each(lambda run: limits(run.setup.problem, run.arms)).T.astype(float),
        first.astype(float),
    )
    return Lanes(*(np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, size - batch.count)]) for values in columns))


class Counts(Batch):
    def __init__(self, jobs: Sequence[Job], worker: Worker, size: int) -> None:
        super().__init__(jobs)
        self.worker, self.setup = worker, jobs[0].run.setup
        self.model, problem = worker.shared(self.setup, chain, False), self.setup.problem
        first = self.each(lambda run: count_model.first_counts(problem, run.setup.start, run.arms))
        self.lanes = worker.put(lanes_of(self, size, first.T))
        self.groups = np.zeros((len(self.model.ranking.order), size))
        self.longest = DRAWS_PER_CALL * worker.hardware.arms_at_once // (size * self.setup.derived(draws_per_step))
        self.measured = np.zeros((self.count, problem.r.size), np.int64)

    def advance(self, phase: Phase) -> tuple[np.ndarray, np.ndarray]:
        visits, ties = np.zeros_like(self.measured), self.setup.derived(has_ties)
        before = self._by_state()
        for chunk in phase.chunks(self.longest):
            settings = np.array([chunk.clock, chunk.steps], np.int32)
            self.groups, more = self.worker.call(advance, self.groups, self.model, self.lanes, settings, ties=ties)
            visits += np.asarray(more).T[: self.count].astype(np.int64)
            self.worker.report(chunk.steps)
        self.measured += visits * phase.measuring
        return visits, (before - self._by_state()).astype(np.int64)

    def totals(self, tally: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        return self.setup.derived(features).of_counts(*tally)

    def _by_state(self) -> np.ndarray:
        return by_state(np.asarray(self.groups), len(self.model.rule.merit))[: self.count]

    def reward_by_type(self) -> np.ndarray:
        rewards = self.setup.problem.r
        return (self.measured * rewards.ravel()).reshape(self.count, len(rewards), -1).sum(axis=-1)
