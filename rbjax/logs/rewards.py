"""Mean rewards from a log's column `reward`."""

import numpy as np

from rbjax.errors import InputError


def mean_rewards(
    places: np.ndarray, rewards: np.ndarray, shape: tuple[int, ...], groups: np.ndarray | None, state_names: list[str]
) -> np.ndarray:
    """[M, S, A], from `rewards` that were earned at these flat `places`.

    With `groups` [M], each kind's mean is shrunk towards its group's, by as much as its noise calls for. What was never
    seen earns as in its group, or else as in all arms, or else as the state does under the other actions.
    """
    # Taking one of each state's and action's own rewards away keeps a mean exact where they are all the same.
    base, row = np.zeros(shape[1] * shape[2]), places % (shape[1] * shape[2])
    base[row] = rewards
    excess = rewards - base[row]
    counts, sums, squares = (
        np.bincount(places, each, np.prod(shape)).reshape(shape) for each in (None, excess, excess**2)
    )
    of_all = _mean(sums.sum(axis=0), counts.sum(axis=0), 0)
    if groups is None:
        means = _mean(sums, counts, of_all)
    else:
        of_groups = _mean(_by_group(sums, groups), _by_group(counts, groups), of_all)[groups]
        means = of_groups + _trust(counts, sums, squares, of_groups) * (_mean(sums, counts, of_groups) - of_groups)
    means, is_seen = means + base.reshape(shape[1:]), counts.any(axis=0)
    if not is_seen.any(axis=-1).all():
        state = state_names[is_seen.any(axis=-1).argmin()]
        raise InputError(f"No line has a reward and an action in the state {state}. Give the key rewards.")
    of_states = (means * is_seen).sum(axis=-1, keepdims=True) / is_seen.sum(axis=-1, keepdims=True)
    return np.where(is_seen, means, of_states)


def _mean(sums: np.ndarray, counts: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
    return np.where(counts > 0, sums / np.where(counts > 0, counts, 1), otherwise)


def _by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    totals = np.zeros((groups.max() + 1, *values.shape[1:]))
    np.add.at(totals, groups, values)
    return totals


def _trust(counts: np.ndarray, sums: np.ndarray, squares: np.ndarray, of_groups: np.ndarray) -> np.ndarray:
    """The share of the variance of a kind's own mean that is not noise, by the method of moments."""
    own, kinds, total = _mean(sums, counts, of_groups), np.count_nonzero(counts, axis=0), counts.sum(axis=0)
    scatter = (counts * (own - of_groups) ** 2).sum(axis=0)
    # With one reward for each kind, all of their scatter is taken for noise.
    noise = np.maximum(_mean((squares - sums * own).sum(axis=0), total - kinds, _mean(scatter, kinds, 0)), 0)
    signal = counts * np.maximum(_mean(scatter - kinds * noise, total, 0), 0)
    return _mean(signal, signal + noise, 0)
