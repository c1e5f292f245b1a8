"""Naming a curve's law, on made-up curves whose law is known and on real ones."""

import numpy as np
import pytest

import rbjax
from rbjax.estimation import fits, laws
from tests.faults.problems import three_needs
from tests.support import NO_LOSS_SEEN, tolerating

USUAL = np.array([100, 300, 1000, 3000, 10_000])


def row(arms, gap, se):
    labels = {"problem": "p", "policy": "q", "status": "ok", "convergence": "passed", "precision": None}
    return labels | {"arms": arms, "gap": gap, "gap_se": se, "gap_low": gap - 2 * se}


def fitted(gaps, rng, arms=USUAL, share=0.002):
    return fits.fit([row(n, gap * rng.normal(1, share), gap * share) for n, gap in zip(arms, gaps, strict=True)])[0]


def test_error_bars_allow_for_bends_of_unknown_size():
    rng, held = np.random.default_rng(0), []
    for _ in range(150):
        first, second = rng.normal(0, [1.5, 3])
        fit = fitted(3 / USUAL**0.5 * (1 + first / USUAL**0.5 + second / USUAL), rng)
        held.append([abs(fit["exponent"] + 0.5) < 1.96 * fit["exponent_se"], fit["law"] == "inverse_sqrt"])
        held[-1].append(abs(fit["constant"] - 3) < 1.96 * fit["constant_se"])
        assert fit["exponent_se"] < 0.03
    assert (np.mean(held, axis=0) > 0.86).all()


@pytest.mark.parametrize(
    ("law", "constant", "arms", "curve"),
    [
        ("inverse_sqrt", 0.05, USUAL, lambda n: 0.05 / n**0.5 - 0.03 / n),
        ("power", 2, USUAL, lambda n: 2 / n),
        ("power", 1, USUAL, lambda n: n**-0.25),
        ("exponential", 0.004, np.arange(200, 2001, 300), lambda n: np.exp(-0.004 * n) / n),
        ("levels_off", 0.07, USUAL, lambda n: 0.07 + 0.2 / n**0.5),
        ("levels_off", 0.001, 10.0 ** np.arange(2, 9), lambda n: 0.001 + 1 / n**0.5),
    ],
)
def test_each_law_is_named_with_its_constant(law, constant, arms, curve):
    found = [fitted(curve(arms), np.random.default_rng(seed), arms) for seed in range(10)]
    assert {fit["law"] for fit in found} <= {law, "unclear"}
    named = [fit for fit in found if fit["law"] == law]
    assert len(named) >= 7
    assert all(abs(fit["constant"] - constant) < 4.5 * fit["constant_se"] < constant for fit in named)


def test_no_power_law_is_named_that_would_pass_above_the_upper_limits():
    """From 8,192 replications of lp_index on the Bernoulli bandit, whose gap vanishes exponentially in the end."""
    arms, gaps = 150 * 10.0 ** np.arange(7), np.array([5.69e-3, 3.47e-4, 2.99e-5, 1.508e-6])
    points = laws.Points(arms[:4], gaps, gaps * [0.019, 0.016, 0.019, 0.029], arms[4:], [6.8e-9, 4.7e-10, 4.7e-11])
    assert laws.find_law(points).law in ("exponential", "unclear")
    straight = points._replace(gaps=1 / arms[:4], errors=0.002 / arms[:4])
    assert laws.find_law(straight._replace(ceilings=10 / arms[4:])).law == "power"
    assert laws.find_law(straight._replace(ceilings=0.01 / arms[4:])).law == "unclear"


def test_points_that_cannot_tell_leave_the_law_unclear():
    rng, close = np.random.default_rng(0), np.array([100, 110, 120])
    assert fitted(close**-0.5, rng, close, share=0.1)["law"] == "unclear"
    assert fitted(USUAL[:2] ** -0.5, rng, USUAL[:2])["law"] == "unclear"
    [fit] = fits.fit([row(100, 0.1, 0.001), row(10**5, 1e-5, 1e-4)])
    assert (fit["law"], fit["points"]) == ("unclear", 1)
    assert "N = 100,000 is left out" in fit["note"]


@pytest.mark.parametrize("knee", [3e3, 1e4, 3e4, 1e5])
@pytest.mark.parametrize("joined", [np.add, np.hypot])
def test_a_floor_near_the_last_point_is_not_taken_for_a_vanishing_gap(joined, knee):
    gaps = joined(USUAL**-0.5, knee**-0.5)
    assert {fitted(gaps, np.random.default_rng(seed))["law"] for seed in range(3)} <= {"levels_off", "unclear"}


@pytest.mark.parametrize(
    ("law", "curve"),
    [("levels_off", lambda n: 0.01 + n**-0.5), ("exponential", lambda n: np.exp(-n / 2e4) / n**0.5)],
)
def test_a_row_at_the_advised_n_settles_the_law(law, curve):
    rows = [row(n, curve(n), 0.002 * curve(n)) for n in USUAL.tolist()]
    [before] = fits.fit(rows)
    assert (before["law"], before["needs_more"]) == ("unclear", False)
    arms = before["settling_arms"]
    [after] = fits.fit([*rows, row(arms, curve(arms), 0.002 * curve(arms))])
    assert (after["law"], after["checked_to"]) == (law, arms) and np.isnan(after["settling_arms"])


def test_a_far_run_that_did_not_converge_leaves_the_law_unclear():
    rows, far = [row(n, n**-0.5, 0.002 * n**-0.5) for n in USUAL], row(10**9, 10**-4.5, 1e-7)
    assert fits.fit([each | fits.as_far_columns([far]) for each in rows])[0]["law"] == "inverse_sqrt"
    [fit] = fits.fit([each | fits.as_far_columns([far | {"convergence": "failed"}]) for each in rows])
    assert (fit["law"], fit["settling_arms"]) == ("unclear", 10**9) and "failed" in fit["note"]


def test_the_limit_corrects_a_constant_that_the_rows_stop_short_of():
    rows = [row(n, gap, gap / 500) for n, gap in zip(USUAL, (1 + np.exp(-USUAL / 1e5)) / USUAL**0.5, strict=True)]
    [fit] = fits.fit([each | {"law_in_theory": "inverse_sqrt", "limit": 1.0, "limit_se": 0.005} for each in rows])
    assert (fit["law"], fit["checked_to"]) == ("inverse_sqrt", np.inf)
    assert abs(fit["constant"] - 1) < 3 * fit["constant_se"] < 0.1


@pytest.mark.long
@tolerating(NO_LOSS_SEEN)
def test_real_curves_that_vanish_fast_or_level_off():
    vanishing = rbjax.study(three_needs(), "lp_index", [100, 300, 600, 3000], replications=256, start="stationary")
    levelling = rbjax.study(rbjax.load("three-state"), "whittle", replications=64, start="stationary")
    assert (vanishing.fit().law[0], levelling.fit().law[0]) == ("exponential", "levels_off")
    assert "levels off at 0.00" in levelling.plot().axes[0].get_legend().get_texts()[0].get_text()
    assert "exp(−constant·N)" in repr(vanishing)
