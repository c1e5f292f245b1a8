import jax
import numpy as np
import pytest
from scipy import sparse, stats

from rbjax.sampling import discrete
from rbjax.sampling.multinomial import Splits
from rbjax.sampling.streams import replication_keys
from rbjax.schedule import GpuSchedule, Schedule, using
from tests.support import SIGMAS, assert_follows, long

DRAWS = 200_000
KEYS = replication_keys(0, 1, range(DRAWS))
binomial, hypergeometric = jax.jit(discrete.binomial), jax.jit(discrete.hypergeometric)


def sample(function, *parameters):
    with jax.enable_x64(True):
        arrays = (np.full((1, DRAWS), value, float) for value in parameters)
        return np.asarray(function(discrete.Source(KEYS, np.int32(1)), *arrays))[0]


def assert_moments(draws, mean, variance):
    assert abs(draws.mean() - mean) <= SIGMAS * np.sqrt(variance / DRAWS)
    assert abs(draws.var() - variance) <= SIGMAS * ((draws - mean) ** 2).std() / np.sqrt(DRAWS) + 1e-4


@pytest.mark.parametrize(
    ("trials", "chance"),
    [(1, 0.3), (23, 0.5), (24, 0.5), (40, 0.7), (1000, 0.0121), (10**6, 0.999), (10**9, 0.4), (2 * 10**9, 1e-9)],
)
def test_binomial_law(trials, chance):
    draws, law = sample(binomial, trials, chance), stats.binom(trials, chance)
    assert_follows(draws, law)
    assert_moments(draws, law.mean(), law.var())


@pytest.mark.parametrize(("trials", "chance", "only"), [(0, 0.5, 0), (9, -0.0, 0), (9, -1e-17, 0), (9, 1 + 1e-15, 9)])
def test_binomial_edges(trials, chance, only):
    assert set(sample(binomial, trials, chance)) == {only}


@pytest.mark.parametrize("sizes", [(3, 4, 2), (30, 30, 30), (500, 20, 490), (60, 4000, 900), (9000, 700, 5000)])
def test_hypergeometric_law(sizes):
    good, bad, taken = sizes
    assert_follows(sample(hypergeometric, *sizes), stats.hypergeom(good + bad, good, taken))


@pytest.mark.parametrize("sizes", [(4e8, 6e8, 3e8), (7, 1e9, 5e8), (1e9, 1e9, 2e9 - 100), (5, 0, 3), (5, 5, 0)])
def test_hypergeometric_moments_at_the_extremes(sizes):
    good, bad, taken = sizes
    share, total = good / (good + bad), good + bad
    variance = taken * share * (1 - share) * (total - taken) / (total - 1)
    assert_moments(sample(hypergeometric, *sizes), taken * share, variance)


def test_the_hat_covers_both_laws():
    rng = np.random.default_rng(0)
    for _ in range(200):
        total = int(10 ** rng.uniform(1.7, 3.5))
        good, taken = rng.integers(1, total // 2 + 1, 2)
        for law in (stats.binom(total, good / total), stats.hypergeom(total, good, taken)):
            k, centre = np.arange(total + 1), law.mean() + 0.5
            mass = np.exp(law.logpmf(k))
            reach = np.maximum(abs(k - centre), abs(k + 1 - centre)) * np.sqrt(mass / mass.max())
            assert reach.max() <= discrete.hat_width(law.var()) / 2 + 1e-5


def test_multinomial_has_the_right_covariance_and_skips_zeros():
    matrix = np.array([[0.2, 0, 0.5, 0.3], [0, 1, 0, 0], [0.999, 0.001, 0, 0], [0, 0, 0.5, 0.5]])
    counts, splits = np.array([10**9, 17, 5000, 3.0]), Splits.of([sparse.csr_array(matrix)])
    assert np.count_nonzero(splits.rounds.chances) == 4
    with jax.enable_x64(True):
        drawn = np.asarray(jax.jit(Splits.apply)(splits, 0, np.tile(counts[:, None], DRAWS), KEYS, np.int32(1)))
    assert (drawn.sum(axis=0) == counts.sum()).all()
    covariance = sum(n * (np.diag(row) - np.outer(row, row)) for n, row in zip(counts, matrix, strict=True))
    for weights in [*np.eye(4), np.array([1.0, 0, -1, 2])]:
        assert_moments(weights @ drawn, weights @ (counts @ matrix), weights @ covariance @ weights)


@pytest.mark.parametrize(
    ("function", "sizes"), [(discrete.binomial, (1e6, 1)), long(discrete.hypergeometric, (300, 300, 300))]
)
def test_straight_line_draws_are_those_of_the_loops(function, sizes):
    rng = np.random.default_rng(0)
    parameters = [rng.random((1, DRAWS)) ** 4 * size for size in sizes]
    parameters = [each if size == 1 else each.round() for each, size in zip(parameters, sizes, strict=True)]
    if len(sizes) == 3:
        parameters[2] = np.minimum(parameters[2], parameters[0] + parameters[1])
    draws = []
    for schedule in (GpuSchedule(), Schedule()):
        with jax.enable_x64(True), using(schedule):
            draws.append(jax.jit(lambda *given: function(*given))(discrete.Source(KEYS, np.int32(1)), *parameters))
    assert np.array_equal(*draws)
