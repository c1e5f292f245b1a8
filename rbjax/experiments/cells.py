"""One problem, policy and N, measured until the answer can be trusted or the work runs out.

`measure` is a generator: it yields the replications it needs and is sent their records. So many cells can
share batches, and a resumed study takes the same decisions as an unbroken one.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, field, replace

import numpy as np

from rbjax.engines import choice
from rbjax.engines.jobs import Job, Records, Run, Setup, same_from_any_start
from rbjax.engines.limits import limits
from rbjax.engines.start import parse_start, spread_states
from rbjax.errors import InputError
from rbjax.experiments.estimates import Estimate
from rbjax.experiments.samples import Samples
from rbjax.experiments.settings import MAX_REPLICATIONS, MAX_STEPS, Settings
from rbjax.policies.id import IdRule
from rbjax.relaxation.diagnostics import Diagnostics, diagnose

_LONGEST_DEFAULT_BURN_IN = 10**6
_DEFAULT_WORK = 8e9
_PILOT = 64
_LENGTHENINGS = 3
_STARTS = 8
_START_LEVEL = 1e-6
_START_WORK = 2e9
_LP_ACCURACY = 1e-6
_MATERIAL = 0.02  # Of the gap: a cycle's phase alone can set two starts apart by less.


@dataclass
class Measurement:
    samples: Samples
    gap: Estimate
    precision: str | None
    convergence: str = "unchecked"
    rewards_by_start: dict[str, float] = field(default_factory=dict)
    reward_range: tuple[float, float] | None = None
    warnings: list[str] = field(default_factory=list)


@same_from_any_start
def diagnostics(setup: Setup) -> Diagnostics:
    return diagnose(setup.problem, setup.single_arm_policy)


def default_burn_in(setup: Setup, arms: int) -> int | None:
    """From anywhere but μ, the distance to cover is larger than the gap by a factor of √N."""
    settling = setup.derived(diagnostics).settling_time
    times = 4 if setup.start.name == "stationary" else 4 + math.ceil(math.log10(arms))
    return None if settling is None or times * settling > _LONGEST_DEFAULT_BURN_IN else max(100, times * settling)


def first_run(setup: Setup, arms: int, settings: Settings) -> Run:
    usual = default_burn_in(setup, arms)
    burn_in = usual if settings.burn_in is None else settings.burn_in
    if burn_in is None:
        settling = setup.derived(diagnostics).settling_time
        raise InputError(
            f"The single-arm chain of {setup.problem.name} takes {f'{settling:.2g}' if settling else 'over 1e15'} "
            "steps to mix (it is nearly decomposable or nearly periodic), which is too long for a default burn-in. "
            "Set burn_in and steps yourself: the result is then an average over that horizon."
        )
    engine = choice.pick(settings.engine, setup, arms)
    return Run(setup, arms, engine, settings.seed, burn_in, settings.steps or max(1000, usual or 0))


def measure(run: Run, bound: float, settings: Settings) -> Generator[list[Job], list[Records], Measurement]:
    affordable = 2 ** int(math.log2(max(_DEFAULT_WORK / choice.work(run), 1)))
    count = settings.replications or min(max(affordable, 32), _PILOT if settings.rel_error else 1024)
    if settings.rel_error:
        count = max(count, 16)  # Fewer could stop on a variance that is small by luck.
    allowance, lengthenings = max(settings.max_work, 4 * count * choice.work(run)), 0
    while True:
        [records] = yield [Job(run, range(count))]
        samples = Samples(run, records, settings.control_variates)
        gap = replace(samples.reward, mean=bound - samples.reward.mean)
        longer = _lengthened(run, settings.steps)
        may_lengthen = settings.burn_in is None and lengthenings < _LENGTHENINGS
        if (samples.drifts or _beats_bound(samples, gap)) and may_lengthen and count * choice.work(longer) <= allowance:
            run, lengthenings = longer, lengthenings + 1
            continue
        precision, wanted = _precision(samples, gap, settings)
        if wanted <= count:
            break
        count = wanted
    result = Measurement(samples, gap, precision)
    guaranteed = isinstance(run.setup.controller, IdRule) and not run.setup.derived(diagnostics).warning
    guaranteed &= bool(limits(run.setup.problem, run.arms).all())
    checked = guaranteed or settings.start is not None or (yield from _try_other_starts(result))
    _judge(result, checked, settings)
    return result


def _beats_bound(samples: Samples, gap: Estimate) -> bool:
    """No long-run reward can, so the run still profits from its start."""
    return gap.mean < -_LP_ACCURACY * np.abs(samples.run.setup.problem.r).max() and gap.differs_from_zero(_START_LEVEL)


def _lengthened(run: Run, fixed_steps: int | None) -> Run:
    burn_in = min(4 * run.burn_in, MAX_STEPS)
    return replace(run, burn_in=burn_in, steps=fixed_steps or max(run.steps, burn_in))


def _precision(samples: Samples, gap: Estimate, settings: Settings) -> tuple[str | None, int]:
    """How the error target stands, and how many replications to go on to."""
    count = len(samples.rewards)
    if settings.rel_error is None:
        return None, count
    if gap.half_width <= settings.rel_error * abs(gap.mean):
        return "reached", count
    most = min(int(settings.max_work / choice.work(samples.run)), MAX_REPLICATIONS // 10)
    if gap.se <= 2 * samples.resolution[0]:
        most = count
    shortfall = min(gap.half_width / max(settings.rel_error * abs(gap.mean), 1e-300), 4)
    wanted = 16 * math.ceil(count * min(1.1 * shortfall**2, 8) / 16)
    return "capped" if gap.differs_from_zero() else "zero", min(wanted, most)


def _other_start(setup: Setup, name: str) -> Setup:
    return setup.starting(parse_start(name, setup.problem, 0))


def _try_other_starts(result: Measurement) -> Generator[list[Job], list[Records], bool]:
    """Makes short runs from elsewhere, and notes those that end up elsewhere. False if it cannot."""
    main, run = result.samples, result.samples.run
    states = spread_states(run.setup.problem, _STARTS)
    setups = [run.setup.derived(_other_start, name) for name in ["uniform", *map(str, states)]]
    count, steps = min(max(len(main.rewards) // 64, 2), 16), min(run.steps, max(256, run.steps // 4))
    engine = "auto" if run.engine == "hybrid" else run.engine
    burn_in = default_burn_in(setups[0], run.arms)
    if burn_in is None or len(main.rewards) < 2:
        return False
    burn_in = max(burn_in, run.burn_in)
    runs = [Run(setup, run.arms, choice.pick(engine, setup, run.arms), run.seed, burn_in, steps) for setup in setups]
    allowance = max(_START_WORK, 2 * len(main.rewards) * choice.work(run))
    if count * sum(map(choice.work, runs)) > allowance:
        return False
    result.rewards_by_start = {run.setup.start.name: main.reward.mean}
    for _ in range(_LENGTHENINGS + 1):
        others = [
            Samples(*pair, False) for pair in zip(runs, (yield [Job(r, range(count)) for r in runs]), strict=True)
        ]
        result.rewards_by_start |= {other.run.setup.start.name: other.reward.mean for other in others}
        runs = [_lengthened(other.run, steps) for other in others if _disagree(main, other, result.gap)]
        if not runs or count * sum(map(choice.work, runs)) > allowance:
            break
    if runs:
        result.reward_range = (min(result.rewards_by_start.values()), max(result.rewards_by_start.values()))
    return True


def _disagree(main: Samples, other: Samples, gap: Estimate) -> bool:
    # A few short runs tell little about their own variance, so it is at least what the main run implies.
    implied = main.plain_reward.se * math.sqrt(
        main.rewards.size * main.run.steps / (other.rewards.size * other.run.steps)
    )
    se = math.hypot(main.reward.se, max(other.reward.se, implied))
    difference = Estimate(other.reward.mean - main.reward.mean, se, main.plain_reward.dof + other.reward.dof)
    return difference.differs_from_zero(_START_LEVEL) and abs(difference.mean) > _MATERIAL * abs(gap.mean)


def _judge(result: Measurement, starts_checked: bool, settings: Settings) -> None:
    samples, notes = result.samples, result.warnings
    if warning := samples.run.setup.derived(diagnostics).warning:
        notes.append(warning)
    if result.reward_range:
        by_start = result.rewards_by_start
        worst, best = min(by_start, key=by_start.__getitem__), max(by_start, key=by_start.__getitem__)
        notes.append(
            f"The reward depends on the start: {by_start[worst]:.6g} from start {worst}, and {by_start[best]:.6g} "
            f"from start {best}. Name a start to study one of them."
        )
    elif samples.drifts:
        early, late = samples.window_rewards
        result.reward_range = (min(early, late), max(early, late))
        notes.append(
            f"The reward still drifts after a burn-in of {samples.run.burn_in:,} steps: {early:.6g} in the first "
            f"quarter of the measured steps, and {late:.6g} after. Use a longer burn-in."
        )
    elif _beats_bound(samples, result.gap):
        result.reward_range = (samples.reward.mean + result.gap.mean, samples.reward.mean)
        notes.append("The reward is above the bound, so it is not a long-run average yet. Use a longer burn-in.")
    too_slow = default_burn_in(samples.run.setup, samples.run.arms) is None
    if too_slow:
        notes.append("The single-arm chain mixes far too slowly for this to be a long-run average.")
    if result.reward_range:
        result.convergence = "failed"
    elif starts_checked and samples.drift is not None and not too_slow:
        result.convergence = "passed"
    if samples.unseen > 0.1 * samples.reward.se:
        notes.append("Transitions too rare to have been drawn matter here, so the error bar was widened to cover them.")
    if len(samples.rewards) == 1:
        notes.append("One replication gives no error bar.")
    if result.precision in ("capped", "zero"):
        outcome = "cannot be told from zero" if result.precision == "zero" else "is less precise than rel_error asks"
        notes.append(
            f"The gap {outcome} after {len(samples.rewards):,} replications (max_work is {settings.max_work:g})."
        )
