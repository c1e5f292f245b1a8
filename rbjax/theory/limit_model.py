"""The tables of the ID policy's limit at N = ∞, from a problem and its single-arm policy."""

from typing import NamedTuple

import jax
import numpy as np

from rbjax.engines.setup import Setup, values
from rbjax.relaxation.chains import under
from rbjax.theory.limit_kernel import FluidTail, GaussianBulk, LimitModel

LEVELS = 3
_DEPTH = 5  # In standard deviations of the bulk's load. The cut lies deeper once in 3·10⁶ steps.
_BINDING = 1e-9
# The first is so low that its hinge is the load itself.
_KNOTS, _FEWER_KNOTS = (-10, -1.5, -0.75, 0, 0.75, 1.5), (-10, -0.75, 0.75)


class BindingLimits(NamedTuple):
    """Those that bind: the `loads` [M, S, A, L] on each, and the `refusals` [L], the action that each forces."""

    loads: np.ndarray
    refusals: np.ndarray


def binding_limits(setup: Setup) -> BindingLimits:
    """The limits that the arms use up on average, and on which their load varies. Others are hardly ever passed."""
    problem, y = setup.problem, _frequencies(setup)
    loads, budgets, refusals = np.moveaxis(problem.c, 0, -1), problem.budgets_per_arm, np.zeros(len(problem.c), int)
    if problem.spends_exactly:
        loads = np.concatenate([loads, 1 - loads], axis=-1)
        budgets, refusals = np.r_[budgets, 1 - budgets], np.arange(2)
    use = np.einsum("m,msa,msal->l", problem.fractions, y, loads)
    binds = (use >= budgets * (1 - _BINDING)) & (_spreads(setup, loads) > _BINDING * use)
    return BindingLimits(loads[..., binds], refusals[binds])


def model(setup: Setup, limits: BindingLimits, cells: int) -> LimitModel:
    """With `cells` cells at the finest level, and half as many at each of the next."""
    spreads, is_single = _spreads(setup, limits.loads), len(set(limits.refusals)) == len(limits.refusals)
    knots = np.array(_KNOTS if is_single else _FEWER_KNOTS)
    tables = LimitModel(_bulk(setup, limits), _tail(setup, limits, spreads, cells), spreads, knots)
    kind = np.float64 if setup.payoff_tables.has_outsized else np.float32
    return jax.tree.map(lambda array: array.astype(kind) if array.dtype == float else array, tables)


def stake(setup: Setup, model: LimitModel) -> float:
    """What the whole tail can gain or lose in a step. A step's loss is a difference of sums of this size."""
    states, tail = setup.problem.states, model.tail
    worth = tail.effects[..., states : -len(tail.room) : states + 1]
    length, mu = tail.widths.sum() / LEVELS, _frequencies(setup).sum(axis=-1)
    return float(length * np.einsum("ms,msx->", mu, np.abs(worth)))


def _frequencies(setup: Setup) -> np.ndarray:
    return setup.relaxation.y.reshape(setup.problem.shape)


def _spreads(setup: Setup, loads: np.ndarray) -> np.ndarray:
    """[L]: the standard deviation of N arms' load, over √N. Each kind's number of arms is fixed."""
    y = _frequencies(setup)[..., None]
    variances = (y * (loads - (y * loads).sum(axis=(1, 2), keepdims=True)) ** 2).sum(axis=(1, 2))
    return np.sqrt(setup.problem.fractions @ variances)


def _bulk(setup: Setup, limits: BindingLimits) -> GaussianBulk:
    problem, policy = setup.problem, setup.policy_at(0)
    kinds, y = np.arange(problem.types)[:, None], _frequencies(setup).reshape(problem.types, -1)
    # Each kind's codes that are ever used come first, and the rest are dropped as far as all kinds allow.
    codes = np.argsort(y == 0, axis=1, kind="stable")[:, : np.count_nonzero(y, axis=1).max()]
    (state, action), y = np.divmod(codes, problem.actions), y[kinds, codes]
    chain = problem.P[kinds[..., None], state[..., None], action[..., None], state[:, None]]
    chain = chain * policy[kinds, state, action][:, None]
    diagonal, shares = y[:, None] * np.eye(y.shape[1]), problem.fractions[:, None, None]
    first = diagonal - y[:, None] * y[..., None]
    noise = diagonal - chain.swapaxes(1, 2) @ diagonal @ chain
    loads = limits.loads[kinds, state, action]
    # The counts of a kind always add up to zero. Taking y out of the chain keeps rounding from building up in that sum.
    return GaussianBulk(chain - y[:, None], _root(shares * first), _root(shares * noise), loads)


def _root(covariances: np.ndarray) -> np.ndarray:
    """Matrices R with RᵀR equal to the covariances."""
    variances, axes = np.linalg.eigh(covariances)
    return np.sqrt(np.maximum(variances, 0))[..., None] * axes.swapaxes(1, 2)


def _tail(setup: Setup, limits: BindingLimits, spreads: np.ndarray, cells: int) -> FluidTail:
    problem, policy, solution = setup.problem, setup.policy_at(0), setup.derived(values).at(0).folded()
    shares, mu = problem.fractions[:, None, None, None], _frequencies(setup).sum(axis=-1)
    # The reward plus Ph − h has the same long-run mean, and charges a refusal its whole cost at once.
    drift = solution.drift @ np.r_[1, -setup.relaxation.prices]
    outcomes = np.concatenate([problem.P, shares * (problem.r + drift)[..., None]], axis=-1)
    obeying, ways = under(policy, outcomes), np.unique(limits.refusals)
    changes, loads = [outcomes[:, :, way] - obeying for way in ways], under(policy, shares * limits.loads)
    # As in the bulk, taking μ's own outcome out changes nothing but the rounding.
    centred = obeying - np.einsum("ms,msx->mx", mu, obeying)[:, None]
    effects = np.concatenate([centred, *changes, loads], axis=-1)
    at_rest = np.einsum("ms,msx->mx", mu, np.concatenate([0 * centred, *changes, loads], axis=-1))
    demand = np.einsum("ms,msl->l", mu, loads)
    length, sizes = _DEPTH * (spreads / demand).max(), [cells >> level for level in range(LEVELS)]
    level = np.repeat(np.arange(LEVELS), sizes)
    widths = length * np.concatenate([_widths(size) for size in sizes])
    refusal, level_of = 1.0 * (limits.refusals[:, None] == ways), np.eye(LEVELS)[level]
    return FluidTail(effects, at_rest, refusal, widths, level_of, np.searchsorted(level, level), length * demand)


def _widths(cells: int) -> np.ndarray:
    """Shares of the tail, from its low IDs to its end. They narrow towards the end, where the cut most often lies."""
    depths = np.linspace(1, 0, cells + 1)
    return -np.diff(0.3 * depths + 0.7 * depths**3)
