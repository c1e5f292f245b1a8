"""Each rule against brute force or dynamic programming."""

import functools
import itertools

import numpy as np
import pytest
from scipy import stats

from rbjax import indices

SEEDS = pytest.mark.parametrize("seed", range(4))


def uniform(seed, rows, items, low=0.1, high=0.9):
    return np.random.default_rng(seed).uniform(low, high, (rows, items))


@SEEDS
def test_scheduling(seed):
    costs, times = uniform(seed, 2, 5)
    totals = {order: costs[list(order)] @ times[list(order)].cumsum() for order in itertools.permutations(range(5))}
    plan = indices.scheduling(costs, times)
    assert tuple(plan.order) == min(totals, key=totals.get)
    assert plan.value == pytest.approx(min(totals.values()))


@SEEDS
def test_gold_mining(seed):
    p, q, x = uniform(seed, 3, 3, 0.3, 0.7)

    @functools.cache
    def best(days):
        if sum(days) == 25:
            return 0
        return max(p[i] * (q[i] * x[i] * (1 - q[i]) ** days[i] + best(one_more(days, i))) for i in range(3))

    assert indices.gold_mining(p, q, x).value == pytest.approx(best((0, 0, 0)), rel=1e-6)


def one_more(counts, item):
    return tuple(count + (i == item) for i, count in enumerate(counts))


@SEEDS
def test_search(seed):
    prior, q, c = uniform(seed, 3, 3, 0.6, 0.95)
    prior = prior / prior.sum()

    @functools.cache
    def least(looks):
        if sum(looks) == 45:
            return 0
        return min(prior @ (1 - q) ** looks * c[i] + least(one_more(looks, i)) for i in range(3))

    assert indices.search(prior, q, c).value == pytest.approx(least((0, 0, 0)), rel=1e-5)


@SEEDS
def test_research_without_preemption(seed):
    values, shapes, scales = uniform(seed, 3, 4, 0.3, 3)
    discounts = (1 + 0.2 * scales) ** -shapes
    plan = indices.research(values, [stats.gamma(k, scale=s) for k, s in zip(shapes, scales, strict=True)], 0.2)
    assert plan.indices == pytest.approx(values * discounts / (1 - discounts), rel=1e-6)
    best = max(values[list(order)] @ discounts[list(order)].cumprod() for order in itertools.permutations(range(4)))
    assert plan.value == pytest.approx(best, rel=1e-6)


def test_preemptive_index_in_closed_form():
    index = indices.preemptive_research_index
    assert index(3, stats.expon(scale=2), 0.1, [0, 1, 7]) == pytest.approx(1.5)
    # With a falling hazard the best is to look no further, and with a rising one to go on to the end.
    assert index(3, stats.lomax(2), 0.1, 4) == pytest.approx(3 * 2 / 5)
    assert index(3, stats.gamma(3), 0.1) == pytest.approx(0.1 * indices.research([3], [stats.gamma(3)], 0.1).indices[0])
    assert index(3, stats.weibull_min(0.5), 0.1) == index(3, stats.uniform(), 0.1, 1) == np.inf


@pytest.mark.parametrize(
    "laws", [(stats.gamma(2, scale=0.7), stats.lognorm(1.5)), (stats.lomax(2), stats.lognorm(0.8, scale=0.6))]
)
def test_preemptive_value_against_dynamic_programming(laws):
    values, rate, size, step = (1.0, 1.2), 0.5, 1600, 0.0125
    survive = [np.exp(np.diff(law.logsf(np.arange(size + 1) * step))) for law in laws]
    whole, half = np.exp(-rate * step), np.exp(-rate * step / 2)
    alone = np.zeros((2, size + 1))
    for i, k in itertools.product((0, 1), reversed(range(size))):
        alone[i, k] = (1 - survive[i][k]) * half * values[i] + survive[i][k] * whole * alone[i, k + 1]
    both = np.zeros(size + 1)
    for total in reversed(range(size)):
        x, y = np.arange(total + 1), total - np.arange(total + 1)
        first = (1 - survive[0][x]) * half * (values[0] + alone[1, y]) + survive[0][x] * whole * both[x + 1]
        second = (1 - survive[1][y]) * half * (values[1] + alone[0, x]) + survive[1][y] * whole * both[x]
        both = np.maximum(first, second)
    plan = indices.preemptive_research(values, laws, rate)
    assert plan.value == pytest.approx(both[0], rel=1e-4)
    assert plan.value > indices.research(values, laws, rate).value + 1e-3
