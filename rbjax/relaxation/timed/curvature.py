"""How the arms' spending at each step answers to the prices at all the others.

A *switch* moves the arms of one kind and state at one step from one action that they mix to another. Its *effects* are
what that does to the spending at its own step and at later ones. The Hessian of the smoothed dual is the sum of the
squares of all switches' effects, over the temperature. Arms forget, so effects die out, and a band of it is enough.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from rbjax.relaxation.timed.passes import Passes

NEVER = 1e-13  # A chance that is taken for zero.
_SWITCHES_A_PRICE, _FEWEST_SWITCHES = 20, 2000
_FORGOTTEN, _FEWEST_LAGS = 1e-6, 8
_STEPS_AT_ONCE, _MOST_RAISES = 32, 10
_SPARSE, _LOST = 0.03, 1e-5  # The share of the chances that are not zero, and of a switch's arms that is let go.


class _Switches(NamedTuple):
    """The step, two actions, kind and state of each, in the order of their steps, and what each `weighs`."""

    when: np.ndarray
    actions: np.ndarray
    kind: np.ndarray
    state: np.ndarray
    weighs: np.ndarray


def hessian_band(passes: Passes, policy: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """[diagonals, T·K]: its lower band, times the temperature, for `policy` [T, A, M·S] and all arms' `shares`.

    Each price is scaled by the root of its step's weight.
    """
    switches, steps, budgets = _sample(passes, policy, shares), len(policy), len(passes.costs)
    effects = _effects(passes, policy, switches) if len(switches.when) else np.zeros((0, budgets))
    width, columns = effects.shape[1], np.arange(effects.shape[1])
    band = np.zeros((width, (steps + _STEPS_AT_ONCE) * budgets + width))
    for first in range(0, steps, _STEPS_AT_ONCE):
        own = slice(*np.searchsorted(switches.when, [first, first + _STEPS_AT_ONCE]))
        laid = np.zeros((own.stop - own.start, size := _STEPS_AT_ONCE * budgets + width))
        np.put_along_axis(laid, budgets * (switches.when[own, None] - first) + columns, effects[own], axis=1)
        block, places = np.pad(laid.T @ laid, [(0, width), (0, 0)]), np.arange(size)
        band[:, first * budgets :][:, :size] += block[columns[:, None] + places, places]
    return band[:, : steps * budgets]


def _sample(passes: Passes, policy: np.ndarray, shares: np.ndarray) -> _Switches:
    """All if they are few, as they are near the end. Otherwise at even intervals of their importance."""
    pairs, is_mixed = np.transpose(np.triu_indices(policy.shape[1], 1)), policy.max(axis=1) < 1 - NEVER
    when, kind_state = np.divmod(np.flatnonzero(is_mixed & (shares > NEVER)), shares.shape[1])
    chances = policy[when, :, kind_state][:, pairs].prod(axis=-1)
    mixed, pair = np.nonzero(chances > NEVER)
    when, kind_state, weights = when[mixed], kind_state[mixed], chances[mixed, pair] * shares[when, kind_state][mixed]
    # Each step needs its own, however little it mixes.
    importance = weights / (np.bincount(when, weights)[when] + 1e-300)
    odds = _odds(importance, max(_SWITCHES_A_PRICE * len(passes.costs) * len(policy), _FEWEST_SWITCHES))
    taken = np.diff(np.floor(np.cumsum(odds) + 0.5), prepend=0) > 0
    kind, state = np.divmod(kind_state[taken], passes.problem.states)
    return _Switches(when[taken], pairs[pair[taken]], kind, state, weights[taken] / odds[taken])


def _odds(importance: np.ndarray, count: int) -> np.ndarray:
    """Chances in proportion to the `importance` but for being at most 1, which add up to nearly `count` if they can."""
    if len(importance) <= count:
        return np.ones(len(importance))
    scale = count / importance.sum()
    for _ in range(_MOST_RAISES):
        if (odds := np.minimum(scale * importance, 1)).sum() > count / 2:
            break
        scale *= 10
    return odds


def _effects(passes: Passes, policy: np.ndarray, switches: _Switches) -> np.ndarray:
    """[switches, lags·K], for as many lags as it takes them to die out."""
    is_sparse = passes.moves.nnz <= _SPARSE * passes.problem.P_by_step.size
    effects, energies = list[np.ndarray](), list[float]()
    for lag, spent in enumerate((_sparsely if is_sparse else _densely)(passes, policy, switches)):
        effects.append(spent * (switches.when + lag < len(policy))[:, None])
        energies.append(float(np.sum(effects[-1] ** 2)))
        is_forgotten = lag >= _FEWEST_LAGS and sum(energies[lag * 2 // 3 :]) <= _FORGOTTEN * sum(energies)
        if is_forgotten or switches.when[0] + lag + 1 == len(policy):
            break
    return np.hstack(effects)


def _sparsely(passes: Passes, policy: np.ndarray, switches: _Switches) -> Iterator[np.ndarray]:
    """The effects [switches, K] at each lag. It holds only the rows A·M·S that each switch has reached."""
    count, (actions, kind_states), last = len(switches.when), passes.shape, len(passes.problem.P_by_step) - 1
    costs, rows = passes.costs.reshape(len(passes.costs), -1), actions * kind_states
    own = np.repeat(np.arange(count), 2)
    row = (switches.actions * kind_states + (switches.kind * passes.problem.states + switches.state)[:, None]).ravel()
    y, size = np.tile([1.0, -1.0], count), np.sqrt(switches.weighs)[:, None]
    for lag in itertools.count():
        yield size * np.stack([np.bincount(own, y * each[row], count) for each in costs], axis=1)
        columns = np.minimum(switches.when + lag, last)[own] * rows + row
        starts = np.searchsorted(own, np.arange(count + 1))
        moved = sparse.csr_array((y, columns, starts), (count, passes.moves.shape[0])) @ passes.moves
        own = np.repeat(np.arange(count), np.diff(moved.indptr))
        places = np.minimum(switches.when + lag + 1, len(policy) - 1)[own] * rows + moved.indices
        split = policy.ravel()[places[:, None] + kind_states * np.arange(actions)] * moved.data[:, None]
        entry, action = np.nonzero(np.abs(split) > _LOST)
        own, row, y = own[entry], action * kind_states + moved.indices[entry], split[entry, action]
        size = size * np.sqrt(passes.discount)


def _densely(passes: Passes, policy: np.ndarray, switches: _Switches) -> Iterator[np.ndarray]:
    """The same. The switches of one kind are laid in *packs*, so that each pack moves by one matrix product.

    Where the transitions change, a pack's must be of one step too.
    """
    problem, steps, table = passes.problem, len(policy), passes.problem.P_by_step.swapaxes(2, 3)
    pack, seat, labels = _packed(switches.kind + problem.types * np.minimum(switches.when, len(table) - 1))
    firsts, kinds = np.divmod(labels, problem.types)
    when = np.zeros((len(kinds), seat.max() + 1), int)
    y, when[pack, seat] = np.zeros((*when.shape, problem.actions, problem.states)), switches.when
    for action, sign in zip(switches.actions.T, (1, -1), strict=True):
        y[pack, seat, action, switches.state] = sign * np.sqrt(switches.weighs)
    by_kind = policy.reshape(steps, problem.actions, problem.types, -1)
    costs = problem.c[:, kinds].transpose(1, 3, 2, 0).reshape(len(kinds), -1, len(problem.c))
    for lag in itertools.count():
        flat = y.reshape(*when.shape, -1)
        yield (flat @ costs)[pack, seat]
        if lag < len(table):
            moves = table[np.minimum(firsts + lag, len(table) - 1), kinds].reshape(len(kinds), -1, problem.states)
            moves *= np.sqrt(passes.discount)
        y = by_kind[np.minimum(when + lag + 1, steps - 1), :, kinds[:, None]]
        y *= (flat @ moves)[:, :, None]


def _packed(kind: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each switch's pack and its seat in it, and each pack's kind. At most about a quarter of the seats are empty."""
    order, (kinds, counts) = np.argsort(kind, kind="stable"), np.unique(kind, return_counts=True)
    size = len(kind) if len(kinds) == 1 else max(len(kind) // (2 * len(kinds)), 1)
    packs, (pack, seat) = -(-counts // size), np.empty((2, len(kind)), int)
    pack[order], seat[order] = np.divmod(np.arange(len(kind)) - np.repeat(np.cumsum(counts) - counts, counts), size)
    pack[order] += np.repeat(np.cumsum(packs) - packs, counts)
    return pack, seat, np.repeat(kinds, packs)
