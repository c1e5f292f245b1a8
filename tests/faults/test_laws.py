"""Curves that look like one law over the study's N, and follow another."""

import math

import jax.numpy as jnp
import numpy as np
import pytest

import rbjax
from rbjax.estimation import fits
from rbjax.studies.study_result import empty_row
from tests.faults.problems import bandit_of
from tests.support import NO_LOSS_SEEN, SIGMAS, long, tolerating

SHORT = {"replications": 128, "steps": 200, "start": "stationary"}


def needs(first_share):
    """Arms with no memory. Acting gains 2, 1 and 0 in the three states, and 30% of the arms must act."""
    return bandit_of([[[first_share, 0.4, 0.6 - first_share]] * 2] * 3, [[0, 2], [3, 4], [1, 1]], 0.3, "exactly")


@pytest.mark.parametrize("replications", [4096, long(None)])
def test_a_floor_at_the_largest_n_is_found(replications, tmp_path):
    random = np.random.default_rng(2)
    moves, rewards = random.dirichlet(np.ones(3), (3, 2)), random.random((3, 2))
    share, constraint = random.choice([0.2, 0.3, 0.4, 0.5]), str(random.choice(["exactly", "at_most"]))
    problem = rbjax.RestlessBandit(moves, rewards, float(share), constraint, horizon=8, start=[0.5, 0.3, 0.2])
    study = rbjax.study(problem, "whittle", replications=replications, out=tmp_path)
    assert study.fit().exponent[0] == pytest.approx(-0.5, abs=0.15)
    for each in (study, rbjax.load_study(tmp_path)):
        [fit] = fits.fit(each.rows)
        assert (fit["law"], fit["checked_to"]) == ("levels_off", 10**9)
        assert abs(fit["constant"] - 0.000559) < SIGMAS * fit["constant_se"] < 0.00005
    # Earlier releases saved no far runs.
    [fit] = fits.fit([{name: row[name] for name in row if not name.startswith("far_")} for row in study.rows])
    assert fit["law"] == "unclear" and fit["settling_arms"] > 10_000


def test_a_floor_far_past_the_largest_n_is_found():
    """The wrong state fills what the first leaves of the budget, which is 0.05% of the arms. Each of them loses 1."""
    [fit] = fits.fit(rbjax.study(needs(0.2995), rbjax.policies.Priority(order=[0, 2, 1]), **SHORT).rows)
    assert fit["exponent"] == pytest.approx(-0.5, abs=0.1) and fit["law"] == "levels_off"
    assert abs(fit["constant"] - 0.0005) < SIGMAS * fit["constant_se"] < 0.0005


@pytest.mark.long
@tolerating(NO_LOSS_SEEN)
def test_a_gap_that_vanishes_far_past_the_largest_n_is_not_given_a_constant():
    """With the right ranking, the first state overflows the budget ever more rarely."""
    [fit] = fits.fit(rbjax.study(needs(0.2995), rbjax.policies.Priority(order=[0, 1, 2]), **SHORT).rows)
    assert fit["exponent"] == pytest.approx(-0.5, abs=0.1) and fit["law"] in ("unclear", "exponential")


def test_a_true_inverse_square_root_is_named():
    """The first state fills the budget on average, and each arm that it has too many loses 1."""
    [fit] = fits.fit(rbjax.study(needs(0.3), rbjax.policies.Priority(order=[0, 1, 2]), **SHORT).rows)
    assert (fit["law"], fit["checked_to"]) == ("inverse_sqrt", 10**9)
    assert abs(fit["constant"] - math.sqrt(0.3 * 0.7 / 2 / math.pi)) < SIGMAS * fit["constant_se"] < 0.02


@tolerating(NO_LOSS_SEEN)
def test_the_id_policy_has_its_law_from_theory_unless_the_burn_in_is_cut_short():
    problem, sizes = rbjax.load("three-state"), [20, 30, 50]
    [fit] = fits.fit(rbjax.study(problem, "id", sizes, replications=64).rows)
    assert (fit["law"], fit["checked_to"]) == ("inverse_sqrt", math.inf)
    for start in (0, "stationary"):
        short = rbjax.study(problem, "id", sizes, replications=2, start=start, burn_in=0, steps=7)
        assert "law_in_theory" not in short.table


def curve(gap_at, sizes=(100, 300, 1000, 3000, 10_000), **columns):
    """Rows with errors of 1%."""
    return [
        empty_row("problem", "policy", arms, "ok")
        | {"gap": gap_at(arms), "gap_se": gap_at(arms) / 100, "gap_low": 0.98 * gap_at(arms), "precision": None}
        | columns
        for arms in sizes
    ]


def falling(arms):
    return 0.1 / math.sqrt(arms)


def test_a_limit_sets_no_constant_where_the_theory_does_not_apply():
    [fit] = fits.fit(curve(falling, limit=0.2, limit_se=0.001))
    assert fit["constant"] == pytest.approx(0.1, rel=0.2) and fit["checked_to"] != math.inf


@pytest.mark.parametrize(("gap_at", "limit"), [(lambda arms: 0.01, math.nan), (lambda arms: 1 / arms, 0.1)])
def test_no_theory_overrules_the_rows(gap_at, limit):
    assert fits.fit(curve(gap_at, law_in_theory="inverse_sqrt", limit=limit, limit_se=0.001))[0]["law"] == "unclear"
    assert fits.fit(curve(falling, law_in_theory="inverse_sqrt"))[0]["law"] == "inverse_sqrt"


def test_no_law_is_named_if_the_largest_n_does_not_converge():
    rows = curve(falling, 10 ** np.arange(2, 8))
    assert fits.fit(rows)[0]["law"] == "inverse_sqrt"
    assert fits.fit(rows + curve(falling, [10**9], convergence="failed"))[0]["law"] == "unclear"


def test_the_n_to_add_can_be_run():
    rows = curve(falling, [100, 200, 400])
    assert fits.fit(rows)[0]["settling_arms"] > 400
    assert not fits.fit([row | {"individuals": 400} for row in rows])[0]["settling_arms"] > 400


class TooManyToCount(rbjax.policies.CountController):
    def allocate(self, memory, counts, step):
        return jnp.stack([counts + (step.arms > 10**8), 0 * counts], axis=-1), memory


def test_a_far_run_that_ends_in_an_error_leaves_the_law_unclear():
    problem = rbjax.load("three-state", horizon=3, start=0).replace(constraint="at_most")
    [fit] = fits.fit(rbjax.study(problem, TooManyToCount(), [10, 20, 30], replications=32, engine="counts").rows)
    assert (fit["law"], fit["settling_arms"]) == ("unclear", 10**9)
    assert "N = 1,000,000,000 failed" in fit["note"]


class SmallOnly(rbjax.policies.CountController):
    on_host = True

    def allocate(self, memory, counts, step):
        SIZES_SEEN.add(int(step.arms))
        return np.stack([counts, 0 * counts], axis=-1), memory


SIZES_SEEN = set()


def test_a_users_python_is_run_at_no_n_that_was_not_asked_for():
    problem = rbjax.load("three-state", horizon=3, start=0).replace(constraint="at_most")
    study = rbjax.study(problem, SmallOnly(), [10, 20, 30], replications=32, engine="counts")
    assert study.fit().points[0] == 3 and {10, 20, 30} == SIZES_SEEN
