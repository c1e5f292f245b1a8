"""What `from_log` makes of simulated logs."""

import numpy as np
import pandas
import pytest

import rbjax
from tests.logs.simulated import MEANS, chances, log_of
from tests.support import SIGMAS


def coverage(logged, truth):
    low, high = np.quantile([each.transitions[..., 1] for each in logged.sample(300)], [0.025, 0.975], axis=0)
    return ((low <= truth) & (truth <= high)).mean()


@pytest.mark.parametrize("with_groups", [False, True])
def test_the_intervals_cover_and_the_mean_beats_the_raw_counts_and_the_pooled_model(with_groups):
    random = np.random.default_rng(0)
    good = np.vstack([chances(random, 2000), chances(random, 2000, MEANS**2 if with_groups else MEANS)])
    log = log_of(good, 16, random)
    logged = rbjax.from_log(log.assign(group=log.arm // 2000) if with_groups else log, budget=5)
    assert 0.92 <= coverage(logged, good) <= 0.98
    pooled = logged.counts.sum(axis=0)[..., 1] / logged.moves.sum(axis=0)
    raw = np.where(logged.moves > 0, logged.counts[..., 1] / np.maximum(logged.moves, 1), pooled)
    own, *others = (np.mean((each - good) ** 2) for each in (logged.problem.P[..., 1], raw, pooled))
    assert own < 0.8 * min(others)


@pytest.mark.long
@pytest.mark.parametrize("population", ["identical", "types"])
def test_the_intervals_of_pooled_models_cover(population):
    random, shares = np.random.default_rng(1), []
    for _ in range(60):
        kinds = chances(random, 1 if population == "identical" else 2)
        log = log_of(np.resize(kinds, (40, 2, 2)), 12, random)
        shares.append(coverage(rbjax.from_log(log.assign(group=log.arm % 2), population=population, budget=5), kinds))
    assert abs(np.mean(shares) - 0.95) < SIGMAS * np.std(shares) / len(shares) ** 0.5


def test_the_estimate_is_the_mean_of_the_samples_which_depend_only_on_their_seed_and_number():
    random = np.random.default_rng(2)
    logged = rbjax.from_log(log_of(chances(random, 8), 10, random), budget=2, horizon=5)
    drawn = np.array([each.P for each in logged.sample(2000)])
    assert (abs(drawn.mean(axis=0) - logged.problem.P) < SIGMAS * drawn.std(axis=0) / 2000**0.5).all()
    [_, second], [other] = logged.sample(2), logged.sample(1, seed=1)
    assert (drawn[1] == second.P).all() and (drawn[0] != other.P).any()
    assert (second.budget, second.horizon, second.parameters) == (2, 5, {"draw": 1})


def test_the_counts_are_those_of_a_plain_loop_and_a_gap_is_no_move():
    random = np.random.default_rng(3)
    log = log_of(chances(random, 12), 20, random).sample(frac=0.7, random_state=0)
    rows, counts = {(row.arm, row.step): row for row in log.itertuples()}, np.zeros((12, 2, 2, 2))
    for (arm, step), row in rows.items():
        if (arm, step + 1) in rows:
            counts[arm, row.state, row.action, rows[arm, step + 1].state] += 1
    logged = rbjax.from_log(log, budget=2)
    assert (logged.counts == counts).all() and logged.gaps == len(log) - 12 - counts.sum()
    assert logged.problem.start.tolist() == log.sort_values("step").groupby("arm").state.last().tolist()
    assert (rbjax.from_log(log, population=None, budget=2).counts == counts.sum(axis=0)).all()
    by_type = rbjax.from_log(log.assign(group=np.where(log.arm < 3, "young", "old")), population="types", budget=2)
    assert (by_type.counts == [counts[3:].sum(axis=0), counts[:3].sum(axis=0)]).all()
    assert by_type.problem.type_names.tolist() == ["old", "young"] and by_type.problem.fractions.tolist() == [
        0.75,
        0.25,
    ]


def test_rewards_that_never_vary_stay_exact_and_noisy_ones_are_shrunk():
    random = np.random.default_rng(4)
    log = log_of(chances(random, 300), 12, random)
    exact = rbjax.from_log(log.assign(reward=0.1 * log.state - 0.07 * log.action), budget=2).problem.r
    assert (exact == [[0, -0.07], [0.1, 0.1 - 0.07]]).all()
    worth = random.normal(1, 0.5, 300)
    log["reward"] = log.state * worth[log.arm] + random.normal(0, 1, len(log))
    found = rbjax.from_log(log, budget=2).problem.r[:, 1, 0]
    raw = log.query("state == 1 and action == 0").groupby("arm").reward.mean().reindex(range(300), fill_value=1)
    assert np.mean((found - worth) ** 2) < 0.85 * min(np.mean((raw - worth) ** 2), worth.var())


def test_a_row_that_no_arm_shows_is_named():
    log = pandas.DataFrame({"arm": 1, "step": range(4), "state": [0, 1, 1, 1], "action": [1, 0, 1, 0]})
    with pytest.warns(rbjax.ResultWarning, match="no move from the state 0 under the action 0"):
        assert rbjax.from_log(log, budget=1).problem.P[0, 0, 0].tolist() == pytest.approx([0.5, 0.5])


def test_more_actions_make_a_weakly_coupled_problem():
    random = np.random.default_rng(5)
    log = log_of(chances(random, 20), 20, random).assign(action=random.choice(["visit", "none", "call"], 400))
    problem = rbjax.from_log(log, costs=[0, 1, 3], budgets_per_arm=0.5).problem
    assert problem.action_names.tolist() == ["none", "call", "visit"] and not problem.unit_cost
