"""The least average cost of holding a few unstable modes, by relative value iteration on a grid.

A step takes the modes ξ to w = ξ·Λ, pushes that to z, and adds the noise. The grid holds the values of w, and its axes
are those along which the noise is independent. Leaving the grid is charged steeply, and it is fitted so that this
hardly ever happens.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, ndimage, optimize, sparse, special

# For each number of modes, the points along an axis of ever finer grids.
_POINTS = {1: (257, 513, 1025), 2: (65, 129, 257), 3: (25, 33, 49, 65)}
MAX_MODES = max(_POINTS)
_SPREADS_REACHED, _SHOCKS_REACHED, _MOST_FITS, _RARE = 2, 6, 8, 1e-8
_STEEPER, _STEEPEST = 10, 1e4
_DAMPING, _MOST_SWEEPS, _MOST_POINTS_SWEPT = 0.8, 4000, 5e7
_ROUGHLY, _FINE_ENOUGH, _CLOSELY = 1e-2, 2e-3, 1e-4
_SPREAD_OF_A_SPLINE = 1 / 4  # The variance of its weights, in cells, wherever the point is.


class System(NamedTuple):
    """ξ′ = ξ·`growth` + u·`effects` [J, k] + noise with the covariance `noise`, for the cost u·`losses`, with u ≥ 0."""

    growth: np.ndarray
    noise: np.ndarray
    effects: np.ndarray
    losses: np.ndarray


class Table(NamedTuple):
    """The best u is `amounts` [J, points, ...] at the point ξ·`to_points` + `origin`.

    The `values` [points, ...] say what is still to be paid if ξ is at that point before the noise is added.
    The least `cost` is known to within about `error`, which is infinite if no grid could hold the modes.
    """

    cost: float
    error: float
    to_points: np.ndarray
    origin: np.ndarray
    amounts: np.ndarray
    values: np.ndarray


class _Box(NamedTuple):
    """The grid spans w·`axes` from `low` to `high`."""

    axes: np.ndarray
    low: np.ndarray
    high: np.ndarray


class _Solution(NamedTuple):
    """The `cost` on one grid to within `error`, the relative `values`, and how many `sweeps` that took."""

    cost: float
    error: float
    values: np.ndarray
    sweeps: int


def solve(system: System) -> Table:
    """The error of a grid falls as the square of its spacing, so two grids extrapolate it away."""
    box, solution, fits = _fitted_box(system)
    cost, error = solution.cost, np.inf
    for number, count in enumerate(each for each in _POINTS[len(system.growth)] if each >= len(solution.values)):
        if number > 1 and solution.sweeps * count ** len(system.growth) > _MOST_POINTS_SWEPT:
            break
        grid, coarse = _Grid(system, box, count), solution
        solution = grid.solve(ndimage.zoom(coarse.values, count / len(coarse.values), order=1), _CLOSELY)
        if number:
            share = 1 / (((count - 1) / (len(coarse.values) - 1)) ** 2 - 1)
            cost = solution.cost + share * (solution.cost - coarse.cost)
            unsettled = share * coarse.error + solution.error
            error = math.hypot((cost - solution.cost) / 2, grid.roughness * cost, unsettled)
        if error <= _FINE_ENOUGH * cost or not fits:
            break
    tables = grid.amounts(solution.values), grid.blurred(solution.values).reshape(grid.shape)
    return Table(max(cost, 0.0), error, system.growth @ grid.to_points, grid.origin, *tables)


def _fitted_box(system: System) -> tuple[_Box, _Solution, bool]:
    """A box that the modes fill and hardly ever leave, a rough solution on it, and whether one was found."""
    size, shocks = len(system.growth), system.growth.T @ system.noise @ system.growth
    # What the spread of w would be under the gentlest linear control.
    spread = linalg.solve_discrete_lyapunov(np.linalg.inv(system.growth).T, shocks)
    variances, axes = linalg.eigh(shocks, (spread + spread.T) / 2)
    reach = _SPREADS_REACHED + _SHOCKS_REACHED * np.sqrt(np.maximum(variances, 0))
    box = _Box(axes, -reach, reach)
    for _ in range(_MOST_FITS):
        # A coarser grid would add noise of its own, which widens the modes' spread and so the box, without end.
        needed = np.sqrt(_SPREAD_OF_A_SPLINE / np.mean(variances / (box.high - box.low) ** 2))
        *counts, last_count, _ = _POINTS[size]
        grid = _Grid(system, used := box, next((count for count in counts if count > needed), last_count))
        solution = grid.solve(np.zeros(grid.shape), _ROUGHLY)
        first, last = grid.occupied(solution)
        width, end = box.high - box.low, grid.shape[0] - 1
        low = box.low + width * np.where(first > 0, (first - 2) / end, -1 / 3)
        high = box.high + width * np.where(last < end, (last + 2 - end) / end, 1 / 3)
        fits = bool((first > 0).all() and (last < end).all())
        if (high - low > 0.8 * width).all() if fits else needed > 2 * last_count:
            break
        box = _Box(axes, low, high)
    return used, solution, fits


class _Jump(NamedTuple):
    """A push by some `amount`, with its `cost`, from the points `starts` to those that `ends` interpolates."""

    push: int
    amount: float
    cost: float
    starts: tuple[slice, ...]
    ends: list[tuple[float, tuple[slice, ...]]]


class _Grid:
    """The system on so many points along each axis of a box. A point's coordinates are w·`to_points` + `origin`."""

    def __init__(self, system: System, box: _Box, count: int) -> None:
        spacing, self.shape = (box.high - box.low) / (count - 1), (count,) * len(box.low)
        self.to_points, self.origin = box.axes / spacing, -box.low / spacing
        self._points = np.indices(self.shape).reshape(len(self.shape), -1).T
        self._effects = system.effects @ self.to_points
        growth = np.linalg.solve(self.to_points, system.growth @ self.to_points)
        variances = np.diag(growth.T @ self.to_points.T @ system.noise @ self.to_points @ growth)
        grown = (self._points - self.origin) @ growth + self.origin
        self._growing = _spline(np.clip(grown, 0, count - 1), count)
        self._blurs = [_blur(variance - _SPREAD_OF_A_SPLINE, count) for variance in variances]
        # Pushes end on points, which adds noise that comes and goes as the grid is refined. This is its share.
        self.roughness = len(variances) / (24 * np.trace(self.to_points.T @ system.noise @ self.to_points))
        outside = _mean_excess(-grown, variances) + _mean_excess(grown - (count - 1), variances)
        self._charges = (outside * spacing).sum(axis=1) * _steep_rate(system, box)
        self._jumps = [
            _jump(push, length / np.abs(effect).max(), effect, system.losses[push], count)
            for push, effect in enumerate(self._effects)
            for length in 2 ** np.arange((count - 2).bit_length())
        ]

    def solve(self, values: np.ndarray, tolerance: float) -> _Solution:
        """From these first `values`, until the cost is known to that share of itself."""
        values, sweeps = values - values.min(), 0
        while True:
            added = self._pushed(self._after_noise(values)[None])[0] - values
            cost, sweeps = float(added.flat[values.argmin()]), sweeps + 1
            # Points of great value are seldom visited, so they need not be as accurate.
            error = float((np.abs(added - cost) / (1 + values / max(1000 * cost, 1e-300))).max())
            if error <= tolerance * cost or sweeps >= min(_MOST_SWEEPS, _MOST_POINTS_SWEPT / values.size):
                return _Solution(cost, error, values, sweeps)
            values += _DAMPING * added
            values -= values.min()

    def amounts(self, values: np.ndarray) -> np.ndarray:
        """[J, ...]: the best pushes, given the `values` of the next step."""
        no_pushes = np.zeros((len(self._effects), *self.shape))
        return self._pushed(np.concatenate([self._after_noise(values)[None], no_pushes]))[1:]

    def occupied(self, solution: _Solution) -> tuple[np.ndarray, np.ndarray]:
        """Along each axis, the first point and the last that the best pushes do not keep the modes away from."""
        moved = self._points + self.amounts(solution.values).reshape(len(self._effects), -1).T @ self._effects
        ends = np.ravel_multi_index(tuple(moved.round().astype(int).T), self.shape, mode="clip")
        law = (solution.values == solution.values.min()) / np.sum(solution.values == solution.values.min())
        for _ in range(2 * solution.sweeps + 50):
            grown = np.bincount(ends, law.ravel(), law.size) @ self._growing
            law = (1 - _DAMPING) * law + _DAMPING * self._along_each_axis(grown, self._blurs).reshape(self.shape)
        below = np.array([np.bincount(axis, law.ravel()).cumsum() for axis in self._points.T])
        return (below < _RARE).sum(axis=1), (below < 1 - _RARE).sum(axis=1)

    def _along_each_axis(self, values: np.ndarray, matrices: list[np.ndarray]) -> np.ndarray:
        return functools.reduce(lambda done, matrix: done.reshape(len(matrix), -1).T @ matrix, matrices, values).ravel()

    def blurred(self, values: np.ndarray) -> np.ndarray:
        """Their means over the noise, as a flat array."""
        return self._along_each_axis(values, [blur.T for blur in self._blurs])

    def _after_noise(self, values: np.ndarray) -> np.ndarray:
        """The values of z, from those of the next w."""
        return (self._growing @ self.blurred(values) + self._charges).reshape(self.shape)

    def _pushed(self, layers: np.ndarray) -> np.ndarray:
        """The values of w, from those of z. Any further layers come to hold the amounts of the pushes.

        Pushes commute, and any length is a sum of powers of two. So trying each jump once finds the best of all.
        """
        for jump in self._jumps:
            there = functools.reduce(np.add, (weight * layers[:, *ends] for weight, ends in jump.ends))
            there[0] += jump.cost
            there[1 + jump.push : 2 + jump.push] += jump.amount
            here = layers[:, *jump.starts]
            np.copyto(here, there, where=there[0] < here[0])
        return layers


def _jump(push: int, amount: float, effect: np.ndarray, loss: float, count: int) -> _Jump:
    offsets = np.round(amount * effect, 9)
    whole, starts = np.floor(offsets).astype(int), []
    ends: list[tuple[float, tuple[slice, ...]]] = [(1.0, ())]
    for below, part in zip(whole, offsets - whole, strict=True):
        first, stop = max(-below, 0), min(count - below - (part > 0), count)
        starts.append(slice(first, stop))
        sides = [(1 - part, below), *[(part, below + 1)] * bool(part > 0)]
        ends = [(weight * own, (*so_far, slice(first + by, stop + by))) for weight, so_far in ends for own, by in sides]
    return _Jump(push, amount, amount * loss, tuple(starts), ends)


def _steep_rate(system: System, box: _Box) -> float:
    """The charge for each unit by which the box is left."""
    rates = system.losses / np.linalg.norm(system.effects @ box.axes, axis=1)
    return float(min(_STEEPER * rates.max(), _STEEPEST * rates[rates > 0].min())) if rates.any() else 1.0


def _mean_excess(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The mean of the positive part of normal variables."""
    scores = means / (deviations := np.sqrt(np.maximum(variances, 1e-12)))
    return deviations * np.maximum(scores * special.ndtr(scores) + np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi), 0)


def _spline(points: np.ndarray, count: int) -> sparse.csr_array:
    """The matrix that reads a grid at these points, by a quadratic B-spline, whose weights are never negative."""
    weights, columns = np.ones((len(points), 1)), np.zeros((len(points), 1), int)
    for axis in points.T[..., None]:
        off, nearest = axis - axis.round(), axis.round().astype(int)
        own = np.hstack([(0.5 - off) ** 2 / 2, 0.75 - off**2, (0.5 + off) ** 2 / 2])
        weights = (weights[..., None] * own[:, None]).reshape(len(points), -1)
        neighbours = np.clip(nearest + np.arange(-1, 2), 0, count - 1)
        columns = (count * columns[..., None] + neighbours[:, None]).reshape(len(points), -1)
    rows = np.repeat(np.arange(len(points)), weights.shape[1])
    return sparse.csr_array((weights.ravel(), (rows, columns.ravel())), (len(points), len(points)))


def _blur(variance: float, count: int) -> np.ndarray:
    """[count, count]: the chance that noise with just that variance leads from each point to each. Edges stop it."""
    if variance < 1e-6:
        return np.eye(count)
    offsets = np.arange(-(reach := int(9 * variance**0.5) + 2), reach + 1)

    def chances(width: float) -> np.ndarray:
        return special.softmax(-((offsets / width) ** 2) / 2)

    width = optimize.brentq(lambda width: chances(width) @ offsets**2 - variance, 0.1, variance**0.5 + 1)
    matrix, points = np.zeros((count, count)), np.arange(count)[:, None]
    np.add.at(matrix, (points, np.clip(points + offsets, 0, count - 1)), chances(width))
    return matrix
