"""The count sampler's laws: by the exact quantiles of the compiled code, and by samples."""

import json
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import sparse, stats

from rbjax.engines.worker import CPU_OPTIONS
from rbjax.sampling import discrete, series
from rbjax.sampling.multinomial import Multinomial, alike, without_replacement
from rbjax.sampling.streams import replication_keys
from rbjax.schedule import GpuSchedule, Schedule, using
from scripts import fit_sampler
from tests.hasty import compile_carefully
from tests.support import SIGMAS, assert_follows, long

DRAWS, BLOCK = 2**17, (32, 256)
KEYS = replication_keys(0, 1, range(DRAWS))
SOURCE = discrete.Source(KEYS, np.int32(1))
THRESHOLDS = (series.LEAST_VARIANCE, series.SURE_VARIANCE, series.LARGE_VARIANCE)


def compiled(function, *arguments, schedule=None):
    with jax.enable_x64(True), using(schedule or Schedule()):
        program = compile_carefully(jax.jit(lambda *given: function(*given)).lower(*arguments), CPU_OPTIONS)

    def call(*given):
        with jax.enable_x64(True):
            return np.asarray(program(*given))

    return call


@cache
def program(count, schedule):
    """A binomial law has two parameters, and a hypergeometric one three."""
    shapes = [BLOCK, BLOCK, (BLOCK[0], 1)] if count == 2 else [BLOCK] * 4
    return compiled(
        discrete.binomial if count == 2 else discrete.hypergeometric, *map(np.zeros, shapes), schedule=schedule
    )


def quantiles(uniforms, parameters, schedule=Schedule()):  # noqa: B008
    given = [np.full(BLOCK, each, float) for each in parameters]
    given[-1] = given[-1][:, :1] if len(given) == 2 else given[-1]
    blocks = np.resize(uniforms, (-(-len(uniforms) // given[0].size), *BLOCK))
    return np.ravel([program(len(given), schedule)(block, *given) for block in blocks])[: len(uniforms)]


def true_law(parameters):
    """Its values within reach, and their masses. Hypergeometric ones are made of SciPy's binomial ones."""
    if len(parameters) == 2:
        trials, chance = parameters
        mean, variance, low, high = trials * chance, trials * chance * (1 - chance), 0, trials
    else:
        good, bad, taken = parameters
        chance, low, high = taken / (good + bad), max(taken - bad, 0), min(good, taken)
        mean, variance = good * chance, good * chance * (1 - chance) * bad / (good + bad)
    reach = 7.5 * np.sqrt(variance) + 20
    values = np.arange(max(low, int(mean - reach)), min(high, int(mean + reach)) + 1)
    masses = stats.binom.pmf(values, parameters[0], chance)
    if len(parameters) == 3:
        masses *= stats.binom.pmf(taken - values, bad, chance) / stats.binom.pmf(taken, good + bad, chance)
    return values, masses


def distance(parameters):
    """In total variation. Each value's edge is found by bisection among the 2⁵² uniforms that there are."""
    values, masses = true_law(parameters)
    rises = np.diff(quantiles(np.array([1e-13, 1 - 1e-13]), parameters))[0] >= 0
    values, masses = (values, masses) if rises else (values[::-1], masses[::-1])
    edges = np.zeros(len(values))
    for bit in 2.0 ** -np.arange(1, 53):
        drawn = quantiles(edges + bit - 2.0**-53, parameters)
        edges += bit * (drawn <= values if rises else drawn >= values)
    # The bisection takes the draws to be in the order of their uniforms, which is tried here, far into both tails.
    tails = 10 ** np.linspace(-11, -0.3, 2000)
    uniforms = np.r_[tails, 1 - tails]
    is_clear = np.equal(*(np.searchsorted(edges, uniforms + rounding) for rounding in (-1e-12, 1e-12)))
    uniforms = uniforms[is_clear]
    assert np.array_equal(quantiles(uniforms, parameters), values[np.searchsorted(edges[:-1], uniforms)])
    return (np.abs(np.diff(edges, prepend=0) - masses).sum() + 1 - edges[-1] + abs(1 - masses.sum())) / 2


def binomials(variance):
    """The nearest on both sides of that variance, from nearly Poisson to nearly certain."""
    for chance in (2e-6, 0.003, 0.08, 0.21, 0.37, 0.5, 0.73, 0.99):
        trials = int(variance / (chance * (1 - chance)))
        yield from ((each, chance) for each in (trials - 1, trials + 1) if 0 < each <= 2 * 10**9)


def hypergeometrics(variance):
    for p, r in ((0.5, 0.5), (0.5, 0.02), (0.2, 0.35), (0.9, 0.7), (0.003, 0.6), (0.002, 0.001)):
        for total in variance / (p * r * (1 - p) * (1 - r)) * np.array([0.98, 1.02]):
            if 1 < total <= 2 * 10**9:
                yield round(total * p), round(total * (1 - p)), round(total * r)


@pytest.mark.parametrize("laws", [binomials, hypergeometrics])
@pytest.mark.parametrize("variance", [*THRESHOLDS, *map(long, (0.3, 2, 5, 11, 16, 25, 70, 400, 3e4))])
def test_the_law_is_within_one_part_in_two_to_the_32_of_the_true_one(laws, variance):
    assert max(map(distance, laws(variance))) < 2**-32


@pytest.mark.parametrize(
    "parameters",
    [
        *[
            (1, 0.3),
            (2, 0.5),
            (2 * 10**9, 1e-9),
            (2 * 10**9, 1e-12),
            (10**9, 1 - 1e-8),
            (1, 1, 1),
            (7, 10**9, 5 * 10**8),
        ],
        *[(10**9, 10**9, 2 * 10**9 - 100), (3, 4, 2), (20_000, 2 * 10**9, 30_000)],
        *map(long, [(10**7, 0.9), (2 * 10**9, 0.5), (2 * 10**9, 0.123), (4 * 10**8, 6 * 10**8, 3 * 10**8)]),
    ],
    ids=str,
)
def test_so_is_the_law_at_the_ends_of_the_range(parameters):
    assert distance(parameters) < 2**-32


@pytest.mark.parametrize(
    "parameters",
    [
        (1, 0.3),
        (23, 0.5),
        (40, 0.7),
        (1000, 0.0121),
        (10**6, 0.999),
        (10**9, 0.4),
        (3, 4, 2),
        (500, 20, 490),
        (9000, 700, 5000),
    ],
    ids=str,
)
def test_samples_follow_the_law(parameters):
    with jax.enable_x64(True):
        uniforms = np.asarray(SOURCE.uniforms(np.arange(1)))[0]
    law = stats.binom(*parameters) if len(parameters) == 2 else stats.hypergeom(sum(parameters[:2]), *parameters[::2])
    assert_follows(quantiles(uniforms, parameters), law)


@pytest.mark.parametrize(
    ("parameters", "only"),
    [
        ((0, 0.5), 0),
        ((9, -0.0), 0),
        ((9, -1e-17), 0),
        ((9, 1 + 1e-15), 9),
        ((5, 0, 3), 3),
        ((5, 5, 0), 0),
        ((0, 0, 0), 0),
    ],
)
def test_a_certain_count_is_drawn_from_every_uniform(parameters, only):
    assert set(quantiles(np.array([2.0**-53, 0.3, 1 - 2.0**-53]), parameters)) == {only}


@pytest.mark.parametrize("parameters", [(3, 0.5), (40, 0.2), (143, 0.5), (10**9, 3e-8), (9, 30, 20), (290, 280, 285)])
def test_the_most_extreme_uniforms_give_possible_counts(parameters):
    drawn = quantiles(np.array([2.0**-53, 1 - 2.0**-53]), parameters)
    assert ((drawn >= 0) & (drawn <= min(parameters[0], 200)) & (drawn == drawn.round())).all()


@pytest.mark.parametrize("count", [2, long(3)])
def test_no_draw_depends_on_the_other_lanes_or_on_the_schedule(count):
    rng = np.random.default_rng(0)
    uniforms, sizes = rng.random(BLOCK), np.round(10 ** rng.uniform(0, 6, (3, *BLOCK)))
    given = [sizes[0], rng.random((BLOCK[0], 1))] if count == 2 else [*sizes[:2], np.minimum(sizes[2], sizes[0])]
    mixed = program(count, Schedule())(uniforms, *given)
    assert np.array_equal(mixed, program(count, GpuSchedule())(uniforms, *given))
    for place in zip(range(BLOCK[0]), rng.integers(BLOCK[1], size=BLOCK[0]), strict=True):
        alone = quantiles(uniforms[place][None], [np.broadcast_to(each, BLOCK)[place] for each in given])
        assert alone == mixed[place]


def test_the_coefficients_are_those_that_the_script_gives():
    saved, fresh = json.loads(Path(fit_sampler.TARGET).read_text()), fit_sampler.coefficients()
    assert np.allclose(saved["corrections"], fresh["corrections"], rtol=1e-6, atol=1e-12)
    # The fit of the normal quantile is ill-conditioned, so it is the functions that must agree.
    ratios = [
        np.divide(*np.polynomial.polynomial.polyval(np.linspace(0, 35), np.transpose(each["normal"])))
        for each in (saved, fresh)
    ]
    assert np.allclose(*ratios, rtol=1e-7)


def assert_moments(draws, mean, variance):
    assert abs(draws.mean() - mean) <= SIGMAS * np.sqrt(variance / len(draws))
    assert abs(draws.var() - variance) <= SIGMAS * ((draws - mean) ** 2).std() / np.sqrt(len(draws)) + 1e-4


def sent(matrices, counts, schedule, lanes=None):
    plan = Multinomial.of(list(map(sparse.csr_array, matrices)), lanes or counts.shape[1], schedule)
    given = (plan, KEYS[:, : counts.shape[1]], counts)
    return compiled(lambda plan, key, counts: plan.draw(SOURCE._replace(key=key), counts), *given, schedule=schedule)(
        *given
    )


def test_multinomials_have_the_right_covariance_through_two_matrices():
    first = np.array([[0.2, 0, 0.5, 0.3], [0, 1, 0, 0], [0.999, 0.001, 0, 0], [0, 0, 0.5, 0.5]])
    second = np.array([[0.1, 0.2, 0.3, 0.15, 0.25], [0, 0, 1, 0, 0], [0.5, 0, 0, 0, 0.5], [0, 0.9, 0, 0.1, 0]])
    counts, both = np.array([10**9, 17, 5000, 3.0]), first @ second
    drawn = sent([first, second], np.tile(counts[:, None], DRAWS // 4), Schedule())
    assert (drawn.sum(axis=0) == counts.sum()).all()
    covariance = sum(n * (np.diag(row) - np.outer(row, row)) for n, row in zip(counts, both, strict=True))
    for weights in [*np.eye(5), np.array([1.0, 0, -1, 2, 0])]:
        assert_moments(weights @ drawn, weights @ (counts @ both), weights @ covariance @ weights)


@pytest.mark.parametrize("seed", [0, long(1), long(2)])
def test_the_rounds_and_their_order_change_no_draw(seed):
    """Rows that are empty in every lane are left out, and some rows lead straight into the next matrix."""
    rng = np.random.default_rng(seed)
    weights = [rng.random((12, 12)) * (rng.random((12, 12)) < rng.random((12, 1))) for _ in range(3)]
    matrices = [each + np.eye(12)[rng.permutation(12)] for each in weights]
    matrices = [each / each.sum(axis=1, keepdims=True) for each in matrices]
    counts = np.round(10 ** rng.uniform(-1, 5, (12, 1)) * rng.random((12, 32))) * (rng.random((12, 1)) < 0.6)
    assert Multinomial.of(list(map(sparse.csr_array, matrices)), 512, Schedule()).splits.rounds.sorts
    plain, in_order = sent(matrices, counts, GpuSchedule()), sent(matrices, counts, Schedule(), lanes=512)
    assert np.array_equal(plain, in_order)
    assert np.array_equal(plain.sum(axis=0), counts.sum(axis=0))


def test_each_step_takes_its_own_version_of_the_last_matrix_in_padded_tables():
    """Each version is certain, so the counts show which one was taken."""
    halving = sparse.csr_array([[0.5, 0.5]])
    mean = sparse.csr_array([[0.4, 0.3, 0.3, 0], [0, 0, 0.7, 0.3]])
    versions = np.array([[1.0, 0, 0, 0, 1], [0, 1, 0, 1, 0], [0, 0, 1, 1, 0]])
    larger = Multinomial.of(
        [sparse.csr_array(np.full((1, 4), 0.25)), sparse.csr_array(np.full((4, 4), 0.25))], 4, Schedule()
    )
    plan = alike([larger, Multinomial.of([halving, mean], 4, Schedule(), versions)])[1]
    given = (plan, np.int32(0), np.full((1, 4), 1000.0))
    draw = compiled(lambda plan, step, counts: plan.draw(discrete.Source(KEYS[:, :4], step), counts), *given)
    reached = [np.flatnonzero(draw(plan, np.int32(step), given[2]).any(axis=1)).tolist() for step in (0, 1, 2, 9)]
    assert reached == [[0, 3], [1, 2], [2], [2]]


def test_a_sample_without_replacement_has_hypergeometric_parts():
    groups, lanes = np.array([30, 0, 500, 7, 4000.0]), DRAWS // 4
    given = (KEYS[:, :lanes], np.tile(groups[:, None], lanes), np.full(lanes, 1500.0))
    drawn = compiled(lambda key, *others: without_replacement(SOURCE._replace(key=key), *others), *given)(*given)
    assert (drawn.sum(axis=0) == 1500).all()
    for members in ([0], [2], [3], [4], [0, 3], [2, 3]):
        assert_follows(drawn[members].sum(axis=0), stats.hypergeom(int(groups.sum()), int(groups[members].sum()), 1500))
