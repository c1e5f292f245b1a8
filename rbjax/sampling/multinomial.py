"""Many arms at once: their moves through stochastic matrices, and a sample of them without replacement."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from rbjax.sampling import discrete, series
from rbjax.sampling.fusion import lookup, running_totals, stored
from rbjax.sampling.splitting import NO_LEVEL, Spans, Splits, plan
from rbjax.schedule import Rounds, Schedule, rounded_up, schedule_in_use


class Multinomial(NamedTuple):
    """The `splits` of some matrices, with the `chances` of their first parts.

    The last matrices may have several versions, which follow one another in `chances`: a split's next one is its
    `stride` further on, up to the `last_version`. Each split's `root` is the bin of its row, and it has about one of
    the `variances` for each arm there.
    """

    splits: Splits
    chances: Any
    stride: Any
    last_version: Any
    root: Any
    variances: Any

    @classmethod
    def of(
        cls, matrices: Sequence[sparse.csr_array], lanes: int, schedule: Schedule, versions: np.ndarray | None = None
    ) -> "Multinomial":
        """The nonzeros of the last few matrices may have `versions` [any, nonzeros]."""
        splits, spans = plan(matrices, lanes, schedule)
        first, second = _masses(np.concatenate([matrix.data for matrix in matrices]), spans)
        # The rarer part comes first, since 1 − chance would lose its digits.
        is_swapped, whole = first > second, np.maximum(first + second, 1e-300)
        splits = replace(splits, targets=np.where(is_swapped, splits.targets[::-1], splits.targets))
        chances, stride = np.minimum(first, second) / whole, np.zeros_like(splits.levels)
        if versions is not None:
            varies = spans.middle > (before := sum(matrix.nnz for matrix in matrices) - versions.shape[1])
            parts = _masses(versions.T, Spans(*(each[varies] - before for each in spans)))
            own = np.where(is_swapped[varies, None], parts[1], parts[0]) / np.maximum(sum(parts), 1e-300)
            chances, stride[varies] = np.r_[chances[:-1][~varies[:-1]], own.T.ravel(), 0], varies.sum()
        last_version = np.int32(0 if versions is None else len(versions) - 1)
        return cls(splits, chances, stride, last_version, _roots(splits), (first * second / whole).astype(np.float32))

    def padded(self, splits: int, chances: int, rounds: Rounds) -> "Multinomial":
        """The same draws, from tables of these lengths and in those `rounds`."""
        more = (0, splits - len(self.stride))
        levels = np.pad(self.splits.levels, more, constant_values=NO_LEVEL)
        longer = replace(self.splits, levels=levels, targets=np.pad(self.splits.targets, [(0, 0), more]), rounds=rounds)
        by_split = {name: np.pad(getattr(self, name), more) for name in ("stride", "root", "variances")}
        return self._replace(splits=longer, chances=np.pad(self.chances, (0, chances - len(self.chances))), **by_split)

    def draw(self, source: discrete.Source, *counts: jax.Array) -> jax.Array:
        """[outcomes, lanes], from the parts of the `counts`. It takes the version that has the number of the step."""
        version, bins = jnp.minimum(source.step, self.last_version), self.splits.filled(counts)

        def first_parts(numbers: jax.Array, inputs: jax.Array) -> jax.Array:
            chances = stored(lookup(self.chances, numbers + version * lookup(self.stride, numbers)))
            return discrete.binomial(source.uniforms(numbers), inputs, chances[:, None])

        if len(self.stride) == 1:
            return bins[: self.splits.outcomes]
        queue = self._like_with_like(counts) if self.splits.rounds.sorts else self.splits.as_numbered
        return self.splits.emptied(bins, first_parts, queue)

    def _like_with_like(self, counts: Sequence[jax.Array]) -> jax.Array:
        """A queue that leaves out the splits of empty rows. Rounds of like variances need only one method each."""
        most = self.splits.filled([stored(part).max(axis=1, keepdims=True) for part in counts])[:, 0]
        most = jnp.where(self.root < 0, 2.0**40, lookup(most, jnp.maximum(self.root, 0)))
        variance = jnp.minimum(most * self.variances, series.SURE_VARIANCE).astype(jnp.int64)
        levels, numbers = self.splits.as_numbered.astype(jnp.int64)
        keys = jnp.sort(jnp.where(most > 0, levels, NO_LEVEL) << 40 | variance << 32 | numbers, stable=False)
        return jnp.stack([keys >> 40, keys]).astype(jnp.int32)


def alike(all_of: Sequence[Multinomial]) -> list[Multinomial]:
    """The same, with tables of one shape and the rounds of the first. On a CPU they then share a program."""
    splits, chances = max(len(each.stride) for each in all_of), max(len(each.chances) for each in all_of)
    return [each.padded(rounded_up(splits), rounded_up(chances), all_of[0].splits.rounds) for each in all_of]


def _masses(nonzeros: np.ndarray, spans: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Of each split's two parts. Each is added up for itself, so that nothing cancels."""
    sums = np.add.reduceat(np.concatenate([nonzeros, nonzeros[:1]]), np.stack(spans, axis=1).ravel())
    return sums[::3], sums[1::3]


def _roots(splits: Splits) -> np.ndarray:
    """Each split's first bin, or −1 if arms can come to it from elsewhere."""
    bins = splits.outcomes + len(splits.levels)
    feeds = np.bincount(np.minimum(splits.targets.ravel(), bins), minlength=bins + 1)
    is_inlet = np.bincount(np.minimum(splits.inlets, bins), minlength=bins + 1) > 0
    root, has_one_source = np.where(is_inlet & (feeds == 0), np.arange(bins + 1), -1), ~is_inlet & (feeds == 1)
    for level in np.unique(splits.levels):
        own = np.flatnonzero(splits.levels == level)
        targets = np.minimum(splits.targets[:, own], bins)
        root[targets] = np.where(has_one_source[targets], root[splits.outcomes + own], -1)
    return root[splits.outcomes : bins].astype(np.int32)


def without_replacement(source: discrete.Source, groups: jax.Array, sample: jax.Array) -> jax.Array:
    """How many of each of the `groups` [any, lanes] are among `sample` [lanes] arms, taken at random."""
    splits, spans = plan([sparse.csr_array(np.ones((1, len(groups))))], len(sample), schedule_in_use())
    before = stored(running_totals(groups))

    def first_parts(numbers: jax.Array, inputs: jax.Array) -> jax.Array:
        low, middle, high = (lookup(before, lookup(each, numbers)) for each in spans)
        return discrete.hypergeometric(source.uniforms(numbers), *stored((middle - low, high - middle)), inputs)

    return splits.emptied(splits.filled([sample[None]]), first_parts, splits.as_numbered)
