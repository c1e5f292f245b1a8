"""Tries a case in every way that can run it, against brute force, an LP of its own, and the other engines."""

import itertools
import math
import re
import warnings

import numpy as np
from scipy import linalg, optimize

import rbjax
from rbjax.engines.hybrid.sizes import tail_width
from rbjax.objectives.choice import setup_for
from rbjax.theory import slack_bounds
from tests import timed_oracles as oracles
from tests.differential.cases import BY_SCORES, ON_ARMS_ALONE

# Thousands of cases make tens of thousands of comparisons.
SIGMAS = 6
# What the manual says that a policy needs, and a random problem may lack.
_NEEDS = {
    "whittle": "has no Whittle index",
    "two_set": "degenerate|needs a locally stable",
    "set_optimization": "has no norm",
}
_ILL_CONDITIONED = "nearly decomposable|six digits"
_FOLLOW_THE_LP = ("id", "random_tiebreak", "lp_index", "lp_update")


def check(case):
    """Fails an assertion, or returns what the case was compared with. It is empty after a rightful refusal."""
    with warnings.catch_warnings(action="ignore", category=rbjax.ResultWarning):
        try:
            return _compare(case)
        except rbjax.InputError as error:
            if not _is_rightly_refused(case, str(error)):
                raise
            return []


def _is_rightly_refused(case, message):
    needs_the_long_run = not case.is_timed or _is_named(case.start, "stationary") or case.design.policy == "whittle"
    if case.design.rows == "skewed" and needs_the_long_run and re.search(_ILL_CONDITIONED, message):
        return True
    return case.design.policy in _NEEDS and bool(re.search(_NEEDS[case.design.policy], message))


def _is_named(start, name):
    return isinstance(start, str) and start == name


def _compare(case):
    problem, policy = case.problem(), case.policy()
    if (case.design.policy, case.design.size) == ("id", "large"):
        tail = tail_width(setup_for(problem, policy, case.arms, case.start), case.arms)
        assert tail < 100 * math.sqrt(case.arms), f"a tail of {tail:,} arms would take hours"
    results = [rbjax.simulate(problem, policy, case.arms, engine=each, **case.options()) for each in _engines(case)]
    _is_forecast(case, problem, results[-1])
    for result in results:
        _keeps_its_budgets(case, result)
        if case.design.records:
            _records_agree(case, problem, result)
    results = [result for result in results if result.convergence != "failed" or not case.design.settles]
    comparisons = (_lp, _engines_agree, _brute_force, _exact_reward, _optimum, _bound, _nears_the_bound, _mean_field)
    comparisons += (_long_run_optimum, _slack)
    compared = [each.__name__.strip("_") for each in comparisons if results and each(case, problem, results)]
    features = [*case.design.over_time, *["planned"] * case.design.is_planned, *["observed"] * bool(case.hidden)]
    return ["budgets", *["records"] * case.design.records, *features, *compared]


def _engines(case):
    design = case.design
    engines = ["per_arm"] * (design.size != "large")
    if design.population == "individuals" or design.policy in ON_ARMS_ALONE:
        return engines
    if design.policy != "id":
        return [*engines, "counts"]
    takes_start = not _lists_arms(case) if case.is_timed else case.start is None or _is_named(case.start, "stationary")
    return engines + ["hybrid"] * takes_start


def _lists_arms(case):
    return isinstance(case.start, np.ndarray) and case.start.dtype.kind == "i"


def _size(case):
    """Of the largest total that the rewards allow."""
    rewards = case.model.by_step.get("r", case.model.r)
    return (
        np.abs(rewards[np.isfinite(rewards)]).max() * _weights(case).sum() + np.abs(oracles.terminal(case.model)).max()
    )


def _weights(case):
    steps = case.model.horizon
    return (case.model.discount or 1) ** np.arange(steps) if case.is_timed else np.full(steps, 1 / steps)


def _assert_near(case, estimate, truth, allowance=0.0):
    mean, se = estimate.mean / case.reward_unit, estimate.se / case.reward_unit
    assert abs(mean - truth) <= SIGMAS * se + allowance + 1e-9 * (1 + abs(truth)), f"{mean} ± {se} is not {truth}"


def _budgets(case):
    """[T, K]: what one arm may spend."""
    budgets = np.array([oracles.at(case.model, step).budgets_per_arm for step in range(case.model.horizon)])
    return budgets if case.design.is_coupled else np.floor(budgets * case.arms * (1 + 1e-14)) / case.arms


def _keeps_its_budgets(case, result):
    for use, budget in zip(result.budget_use, np.average(_budgets(case), 0, _weights(case)), strict=True):
        excess = use.mean / case.cost_unit - budget
        assert (abs(excess) if case.model.constraint == "exactly" else excess) <= 1e-10, f"{use} of {budget}"
    assert np.isfinite([result.reward.mean, result.reward.se, result.upper_bound]).all()


def _is_forecast(case, problem, result):
    """Only a run that has to settle may grow past its forecast."""
    [row] = rbjax.forecast(problem, case.policy(), case.arms, engine=result.engine, **case.options()).rows
    names = ["engine", *["burn_in", "steps", "replications"] * (not case.design.settles)]
    assert [row[name] for name in names] == [getattr(result, name) for name in names], row
    assert 0 < row["seconds"] < math.inf


def _records_agree(case, problem, result):
    """Recording changes nothing, and what it keeps adds up to the result."""
    record = ["reward_by_step", *["actions_by_arm", "reward_by_arm"] * (result.engine == "per_arm")]
    again = rbjax.simulate(problem, case.policy(), case.arms, engine=result.engine, record=record, **case.options())
    assert (again.reward, again.convergence) == (result.reward, result.convergence)
    found, tolerance = again.recorded, 1e-9 * _size(case) * case.reward_unit
    weights = _weights(case) if case.is_timed else np.full(result.steps, 1 / result.steps)
    assert np.allclose(found["reward_by_step"] @ weights, result.rewards, 0, tolerance)
    if result.engine == "per_arm":
        assert np.allclose(found["reward_by_arm"].mean(axis=1), result.rewards, 0, tolerance)
        if not (case.design.is_coupled or case.model.discount):
            assert abs(found["actions_by_arm"].mean() / result.steps - result.budget_use[0].mean) < 1e-12


def _kind_counts(case):
    counts = np.floor(case.fractions * case.arms + 1e-9).astype(int)
    counts[np.argsort(counts - case.fractions * case.arms, kind="stable")[: case.arms - counts.sum()]] += 1
    return counts


def _kinds(case):
    return np.repeat(np.arange(case.model.types), _kind_counts(case)).tolist()


def _first_chances(case, problem):
    """[M, S]. Which distribution is stationary is rbjax's own choice, since there may be several."""
    model, start = case.model, case.start
    if _lists_arms(case):
        counts = np.zeros(model.P.shape[:2])
        np.add.at(counts, (_kinds(case), start), 1)
        return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    if _is_named(start, "stationary"):
        return setup_for(problem, "id", case.arms, start).start.distribution
    if isinstance(start, str | int):
        start = np.full(model.states, 1 / model.states) if start == "uniform" else np.eye(model.states)[start]
    return np.broadcast_to(start, model.P.shape[:2])


def _lp(case, problem, results):
    """SciPy's tolerances are too coarse for outsized rewards, and for the long run of chains that barely mix."""
    model, shares = case.model, _kind_counts(case) / case.arms
    steps, places = model.horizon if case.is_timed else 1, model.types * model.states
    if case.outsized or not (case.is_timed or case.design.rows == "dense") or steps * places > 1000:
        return False
    leaving = np.repeat(np.eye(places), model.actions, axis=1)
    each = [oracles.at(model, step) for step in range(steps)]
    arrivals = [np.einsum("msat,mn->ntmsa", now.P, np.eye(model.types)).reshape(places, -1) for now in each]
    arriving = linalg.block_diag(*arrivals)
    if case.is_timed:
        flow = np.kron(np.eye(steps), leaving) - np.eye(len(arriving), k=-places) @ arriving
        targets = np.pad((shares[:, None] * _first_chances(case, problem)).ravel(), (0, len(flow) - places))
    else:
        flow = np.vstack([leaving - arriving, np.repeat(np.eye(model.types), model.r[0].size, axis=1)])
        targets = np.r_[np.zeros(places), shares]
    spending, limits = np.kron(np.eye(steps), model.c.reshape(len(model.c), -1)), _budgets(case)[:steps].ravel()
    if model.constraint == "exactly":
        spending, limits = np.vstack([spending, -spending]), np.r_[limits, -limits]
    rewards = np.array([np.nan_to_num(now.r, neginf=-10).ravel() for now in each])
    rewards[-1] += (model.discount or 1) * oracles.terminal(model).ravel() @ arrivals[-1]
    rewards = (rewards * (_weights(case)[:, None] if case.is_timed else 1)).ravel()
    bounds = [(0, None if np.isfinite(reward) else 0) for reward in model.r.ravel()] * steps
    solved = optimize.linprog(-rewards, spending, limits + 1e-8, flow, targets, bounds, options={"presolve": False})
    assert solved.success
    for result in results:
        assert abs(result.upper_bound / case.reward_unit + solved.fun) < 1e-5, f"the LP's value is {-solved.fun}"
    return True


def _engines_agree(case, problem, results):
    for one, other in itertools.combinations([result.reward for result in results], 2):
        _assert_near(case, one, other.mean / case.reward_unit, SIGMAS * other.se / case.reward_unit)
    return len(results) > 1


def _starts(case, problem):
    if _lists_arms(case):
        return {tuple(case.start.tolist()): 1.0}
    return oracles.starts_from(case.model, _kinds(case), _first_chances(case, problem))


def _rule(case, problem):
    """The policy's definition, with rbjax's own single-arm policy or indices, since the LP may leave those open."""
    model, kinds, name = case.model, _kinds(case), case.design.policy
    orders, can_act = list(itertools.permutations(range(case.arms))), np.isfinite(model.r[..., 1])
    believed = case.believed().problem()
    if case.design.is_planned and (believed.states != problem.states or _is_named(case.start, "stationary")):
        return []  # The plan's states or its start are then not the model's own.
    if name in ("id", "random_tiebreak"):
        followed = setup_for(believed, name, case.arms, case.start).policy_by_step
        followed = np.broadcast_to(followed, (model.horizon, *model.r.shape))
        if name == "random_tiebreak":
            return [oracles.in_order(model, kinds, followed, orders)]
        shuffles = orders if model.types > 1 else orders[:1]
        return [oracles.in_order(model, kinds, followed, [order]) for order in shuffles]
    if name.startswith("own"):
        return [oracles.by_scores(model, kinds, case.scores)]
    if name in BY_SCORES or (name == "lp_index" and not case.is_timed):
        scores = np.reshape(case.plain_policy().state_scores(believed.first(case.arms)), (-1, *can_act.shape))
        scores = np.broadcast_to(scores, (model.horizon, *can_act.shape))
        return [oracles.by_scores(model, kinds, np.where(can_act, scores, -np.inf))]
    if name == "passive":
        return [lambda time, states: [(1, [0] * case.arms)]]
    if name == "round_robin" and can_act.all():
        return [oracles.round_robin(model, kinds)]
    has_one_plan = case.design.rows == "dense" and can_act.all() and not (case.outsized or case.design.is_coupled)
    has_one_plan &= not (case.hidden or case.design.is_planned)
    is_oracles = name == "lp_update" and case.design.objective in ("horizon", "both") and has_one_plan
    return [oracles.lp_update(model, kinds)] if is_oracles else []


def _brute_force(case, problem, results):
    if case.design.size != "tiny" or case.design.settles or not (rules := _rule(case, problem)):
        return False
    starts = _starts(case, problem)
    by_step = np.mean([oracles.rewards_by_step(case.model, _kinds(case), starts, rule) for rule in rules], axis=0)
    for result in results:
        _assert_near(case, result.reward, _weights(case) @ by_step)
        _assert_near(case, result.plain_reward, _weights(case) @ by_step)
    return True


def _exact_reward(case, problem, results):
    """In the long run the policy must have one attractor, which only those with no memory are sure to."""
    design = case.design
    forgets = design.settles and design.policy in (*BY_SCORES, "lp_index", "random_tiebreak", "passive", "diffusion")
    if design.size != "tiny" or design.policy in ("id", *ON_ARMS_ALONE) or not (case.is_timed or forgets):
        return False
    exact = rbjax.exact_reward(problem, case.policy(), case.arms) / case.reward_unit
    for result in results:
        _assert_near(case, result.reward, exact)
    return True


def _optimum(case, problem, results):
    if case.design.size != "tiny" or not case.is_timed or case.model.horizon > 4:
        return False
    best, slack = oracles.optimum(case.model, _kinds(case), _starts(case, problem)), 1e-6
    exact = rbjax.exact_optimum(problem, case.arms) / case.reward_unit
    assert abs(exact - best) <= slack * (1 + abs(best)), f"the optimum is {best}, not {exact}"
    for result in results:
        assert best <= result.upper_bound / case.reward_unit + slack * (1 + abs(best)), f"the optimum is {best}"
        _assert_near(case, result.reward, min(best, result.reward.mean / case.reward_unit))
    return True


def _long_run_optimum(case, problem, results):
    """As a study reports it."""
    if case.design.size != "tiny" or not case.design.settles or case.outsized:
        return False
    [row] = rbjax.study(problem, case.policy(), case.arms, engine=results[-1].engine, **case.options()).rows
    assert row["true_gap"] == rbjax.exact_optimum(problem, case.arms) - results[-1].reward.mean
    best = row["optimum"] / case.reward_unit
    assert best <= row["upper_bound"] / case.reward_unit + 1e-6
    for result in results:
        _assert_near(case, result.reward, min(best, result.reward.mean / case.reward_unit))
    return True


def _slack(case, problem, results):
    """No policy is below the bottom, and `diffusion` is at the top. A million arms are only near their limit."""
    if case.design.size != "large" or not (case.is_timed or case.design.settles):
        return False
    effort, root = slack_bounds.Effort(case.seed, 0.1, 1e9, 1), math.sqrt(case.arms)
    found = slack_bounds.bounds(slack_bounds.in_the_limit(problem.first(case.arms)), effort)
    assert found.high is None or found.low.mean <= found.high.mean
    rounding = 20 * _size(case) * case.reward_unit / root
    for result in results:
        gap, noise = root * result.gap.mean, SIGMAS * math.hypot(root * result.gap.se, found.low.se)
        assert gap >= 0.9 * found.low.mean - noise - rounding, f"√N·gap is {gap}, and the slack at least {found.low}"
        if case.design.policy == "diffusion" and found.high is not None and case.model.budgets_per_arm.max() < 0.99:
            assert gap <= 1.1 * found.high.mean + noise + rounding, f"√N·gap is {gap}, and the slack {found.high}"
    return True


def _bound(case, problem, results):
    if not (case.is_timed or case.design.settles):
        return False
    for result in results:
        bound = result.upper_bound / case.reward_unit
        _assert_near(case, result.reward, min(bound, result.reward.mean / case.reward_unit), 1e-6 * abs(bound))
    return True


def _noise(case):
    """More than the arms' √N fluctuations can cost."""
    return 4 * math.sqrt(case.model.P[..., 0].size / case.arms) * _size(case) * min(case.model.horizon, 4)


def _nears_the_bound(case, problem, results):
    """A policy that follows the LP loses only by the noise. In the long run that needs the LP's own start."""
    name, design = case.design.policy, case.design
    follows = name in _FOLLOW_THE_LP if case.is_timed else name in ("id", "diffusion") and design.rows == "dense"
    if design.size != "large" or design.is_planned or not follows or (name == "diffusion" and not design.settles):
        return False
    for result in results:
        _assert_near(case, result.reward, result.upper_bound / case.reward_unit, _noise(case))
    return True


def _mean_field(case, problem, results):
    design = case.design
    if design.size != "large" or design.settles or design.policy not in (*BY_SCORES, "lp_index", "passive"):
        return False
    field = rbjax.mean_field(problem.first(case.arms), case.policy(), start=case.start, steps=case.model.horizon)
    for result in results:
        _assert_near(case, result.reward, _weights(case) @ field.reward / case.reward_unit, _noise(case))
    return True
