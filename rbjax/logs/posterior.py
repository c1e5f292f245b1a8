"""What the counts of moves say of the chances.

Each kind's *row*, for a state and an action, has a Dirichlet prior: its group's mean row, times a *strength* that says
how alike the group's members are. The means maximise the marginal likelihood, since the plain pooled row would lean
towards the arms that stay longest in that state. The strengths are weighed by it, since a small log hardly tells them.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

_STRENGTHS = 10 ** (np.arange(-16, 96) / 16)
# The logarithm of the prior on all rows' strength is nearly flat in the spread between arms (Gelman and others, 2013).
_PRIOR_OF_ALL = np.log(_STRENGTHS) - 1.5 * np.log1p(_STRENGTHS)
_SPREAD_OF_EACH = 1.0  # Of the logarithm of one row's strength around that.
_MOST_ROUNDS, _SETTLED = 100, 1e-5
_NO_CHANCE = 1e-12


class Posterior(NamedTuple):
    """The `counts` [M, R, S] of kinds that are in `groups` [M], and the `odds` [R, strengths] of each strength.

    Each group's mean row has a Dirichlet posterior itself, with the parameters `of_groups` [G, R, S].
    """

    counts: np.ndarray
    groups: np.ndarray
    of_groups: np.ndarray
    odds: np.ndarray

    @property
    def strengths(self) -> np.ndarray:
        """[R]: the likeliest."""
        return _STRENGTHS[self.odds.argmax(axis=1)]

    def mean(self) -> np.ndarray:
        """[M, R, S]."""
        totals, rows = self.counts.sum(axis=-1), np.arange(len(self.odds))
        distinct = np.unique(totals)
        places, shares = np.searchsorted(distinct, totals), 1 / np.add.outer(_STRENGTHS, distinct)
        of_prior, of_a_move = ((odds @ shares)[rows, places, None] for odds in (self.odds * _STRENGTHS, self.odds))
        return of_prior * _normalised(self.of_groups)[self.groups] + of_a_move * self.counts

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """[M, R, S]. All kinds share the doubt about the strengths, and a group's members that about its mean."""
        strengths = random.multinomial(1, self.odds) @ _STRENGTHS
        return _dirichlet((strengths[:, None] * _dirichlet(self.of_groups, random))[self.groups] + self.counts, random)


def of_pooled(counts: np.ndarray) -> Posterior:
    """For identical arms or a few types. The prior counts as one move, which goes as all arms' do, or else anywhere."""
    of_all = counts.sum(axis=0, keepdims=True) + 1 / counts.shape[-1]
    mean = _normalised(of_all) if len(counts) > 1 else np.full(of_all.shape, 1 / counts.shape[-1])
    # So large a weight makes that mean certain.
    return Posterior(
        counts, np.zeros(len(counts), int), mean / _NO_CHANCE, np.tile(_STRENGTHS == 1, (counts.shape[1], 1)) * 1.0
    )


def of_individuals(counts: np.ndarray, groups: np.ndarray) -> Posterior:
    """A group's mean is taken to lie no further from that of all arms than an individual's row does."""
    of_all = _fitted(counts, 0 * groups, np.full(counts.shape[1:], 1 / counts.shape[-1]))
    if not groups.any():
        return of_all
    known = np.minimum(of_all.strengths, of_all.of_groups[0].sum(axis=-1))
    return _fitted(counts, groups, known[:, None] * _normalised(of_all.of_groups[0]))


class _Tally(NamedTuple):
    """So many `kinds` have this positive `count` at this flat `place` of their group."""

    place: np.ndarray
    count: np.ndarray  # type: ignore[assignment]
    kinds: np.ndarray

    @classmethod
    def of(cls, counts: np.ndarray, groups: np.ndarray) -> "_Tally":
        """Many kinds have the same counts, so all that follows costs little."""
        size, base = counts[0].size, int(counts.max()) + 1
        keys = (groups[:, None] * size + np.arange(size)) * base + counts.reshape(len(counts), -1)
        distinct, kinds = np.unique(keys[counts.reshape(keys.shape) > 0], return_counts=True)
        return cls(*np.divmod(distinct, base), kinds)

    def log_rising(self, parameters: np.ndarray) -> np.ndarray:
        """[entries, strengths]: its terms of the likelihood, for the Dirichlet `parameters` of its entries."""
        return self.kinds[:, None] * (special.gammaln(parameters + self.count[:, None]) - special.gammaln(parameters))


def _fitted(counts: np.ndarray, groups: np.ndarray, prior: np.ndarray) -> Posterior:
    """`prior` [R, S] is that of each group's mean. The strengths and the means are improved in turn."""
    cells, totals, (rows, states) = _Tally.of(counts, groups), _Tally.of(counts.sum(axis=-1), groups), prior.shape
    shape, row = (groups.max() + 1, rows, states), cells.place // states % rows
    of_totals = _by_row(totals.place % rows, totals.log_rising(_STRENGTHS), rows)

    def evidence(moves: np.ndarray) -> np.ndarray:
        return prior + np.bincount(cells.place, cells.kinds * moves, np.prod(shape)).reshape(shape)

    of_groups = evidence(cells.count)
    for _ in range(_MOST_ROUNDS):
        before = _normalised(of_groups)
        means = before.ravel()[cells.place]
        odds = _odds(_by_row(row, cells.log_rising(means[:, None] * _STRENGTHS), rows) - of_totals)
        # A kind's later moves say ever less of its group: this many of them count (Minka, 2000).
        own = means * np.exp(odds @ np.log(_STRENGTHS))[row]
        of_groups = evidence(own * (special.digamma(own + cells.count) - special.digamma(own)))
        if np.abs(_normalised(of_groups) - before).max() < _SETTLED:
            break
    return Posterior(counts, groups, of_groups, odds)


def _by_row(row: np.ndarray, terms: np.ndarray, rows: int) -> np.ndarray:
    totals = np.zeros((rows, terms.shape[1]))
    np.add.at(totals, row, terms)
    return totals


def _odds(likelihoods: np.ndarray) -> np.ndarray:
    """[R, strengths], from the likelihoods' logarithms. A row with few moves leans towards the others."""
    overall = special.softmax(likelihoods.sum(axis=0) + _PRIOR_OF_ALL) @ np.log(_STRENGTHS)
    return special.softmax(likelihoods - ((np.log(_STRENGTHS) - overall) / _SPREAD_OF_EACH) ** 2 / 2, axis=1)


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=-1, keepdims=True)


def _dirichlet(parameters: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """In logarithms, since a gamma variable with a small parameter underflows. Negligible chances are made zero."""
    with np.errstate(divide="ignore", over="ignore"):
        logs = (
            np.log(random.standard_gamma(parameters + 1)) - random.standard_exponential(parameters.shape) / parameters
        )
    odds = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return _normalised(np.where(odds > _NO_CHANCE, odds, 0))
