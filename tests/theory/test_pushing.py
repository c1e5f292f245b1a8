"""The grid that holds unstable modes, against a plain search for the best interval and a plain simulation."""

import numpy as np
import pytest
from scipy import ndimage, optimize, stats

from rbjax.deviations import pushing
from tests.support import SIGMAS


def cost_of_an_interval(growth, up, down, low, high):
    """Of z′ = clip(growth·(z + a standard normal)), by its chain on fine cells and the interval's two ends."""
    edges = np.linspace(low, high, 201)
    means, spread = growth * np.r_[low, (edges[1:] + edges[:-1]) / 2, high], abs(growth)
    chain = np.diff(stats.norm.cdf(edges, means[:, None], spread), prepend=0, append=1)
    under, over = (low - means) / spread, (means - high) / spread
    costs = [spread * (each * stats.norm.cdf(each) + stats.norm.pdf(each)) for each in (under, over)]
    return np.linalg.matrix_power(chain, 4096)[0] @ (up * costs[0] + down * costs[1])


def best_interval(growth, up, down):
    def cost(shape):
        return cost_of_an_interval(growth, up, down, shape[0] - abs(shape[1]), shape[0] + abs(shape[1]))

    return optimize.minimize(cost, [0.1, 1], method="Nelder-Mead", options={"xatol": 1e-2, "fatol": 1e-6}).fun


@pytest.mark.parametrize(("growth", "up", "down"), [(-1.2, 1, 1), (1.5, 1, 30), (1.01, 2, 1), (-3, 0.01, 1)])
def test_one_mode_is_best_held_in_an_interval(growth, up, down):
    table = pushing.solve(pushing.System(np.array([[growth]]), np.eye(1), np.array([[1], [-1]]), np.array([up, down])))
    assert abs(table.cost - best_interval(growth, up, down)) <= SIGMAS * table.error < 0.01 * table.cost


def test_two_modes_cost_the_same_in_any_coordinates():
    mixing, effects = np.array([[1, 0.4], [-2, 3]]), np.vstack([np.eye(2), -np.eye(2)])
    growth = np.linalg.solve(mixing, np.diag([-1.2, 1.5]) @ mixing)
    table = pushing.solve(pushing.System(growth, mixing.T @ mixing, effects @ mixing, np.array([1, 1, 1, 3.0])))
    truth = best_interval(-1.2, 1, 1) + best_interval(1.5, 1, 3)
    assert abs(table.cost - truth) <= SIGMAS * table.error < 0.02 * truth


@pytest.mark.parametrize("effects", [[[1, 0]], [[1, 0.2], [-0.5, 1], [-0.3, -1]]], ids=["one push", "three pushes"])
def test_a_complex_pair_costs_what_its_table_spends(effects):
    growth, effects = 1.1 * np.array([[np.cos(2), np.sin(2)], [-np.sin(2), np.cos(2)]]), np.array(effects, float)
    root, losses = np.array([[1, 0.5], [0, 0.3]]), 1.0 + np.arange(len(effects))
    table = pushing.solve(pushing.System(growth, root.T @ root, effects, losses))
    random, modes, spent = np.random.default_rng(0), np.zeros((2000, 2)), []
    for _ in range(300):
        points = (modes @ table.to_points + table.origin).T
        amounts = np.transpose(
            [ndimage.map_coordinates(each, points, order=1, mode="nearest") for each in table.amounts]
        )
        modes = modes @ growth + amounts @ effects + random.standard_normal(modes.shape) @ root
        spent.append(amounts @ losses)
    means = np.mean(spent[50:], axis=0)
    assert abs(means.mean() - table.cost) <= SIGMAS * np.hypot(stats.sem(means), table.error) < 0.03 * table.cost


def test_a_mode_that_can_be_pushed_only_one_way_has_no_cost_that_a_grid_can_give():
    table = pushing.solve(pushing.System(np.array([[1.2]]), np.eye(1), np.ones((1, 1)), np.ones(1)))
    assert table.error == np.inf
