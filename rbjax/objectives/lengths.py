"""How long a replication is by default, and how it is made longer."""

import math
from dataclasses import replace

import numpy as np

from rbjax.engines import choice
from rbjax.engines.jobs import Run
from rbjax.engines.setup import Setup, same_from_any_start
from rbjax.objectives.interface import always_wanted
from rbjax.objectives.settings import MAX_STEPS
from rbjax.relaxation.diagnostics import Diagnostics, diagnose

_LONGEST_DEFAULT_BURN_IN = 10**6
_GROWTH = 4
_FEWEST_FOR_TWO_WINDOWS, _FEWEST_FOR_EIGHT = 8, 64


@same_from_any_start
def diagnostics(setup: Setup) -> Diagnostics:
    """Of the chain under the single-arm policy."""
    return diagnose(setup.problem, setup.policy_at(0))


def default_burn_in(setup: Setup, arms: int) -> int | None:
    """None if one arm is too slow. From anywhere but μ, the distance to cover is √N times the gap."""
    settling = setup.derived(diagnostics).settling_time
    times = 4 if setup.start.is_stationary else 4 + math.ceil(math.log10(arms))
    return None if settling is None or times * settling > _LONGEST_DEFAULT_BURN_IN else max(100, times * settling)


def has_full_burn_in(run: Run) -> bool:
    """With a shorter one, the user is asking for the average over those very steps."""
    return run.burn_in >= (default_burn_in(run.setup, run.arms) or math.inf)


def longest_useful_burn_in(run: Run) -> int:
    """Past this, the measured steps are too few to tell a memory that the burn-in outlasts from a lasting split."""
    return max(run.steps, default_burn_in(run.setup, run.arms) or _LONGEST_DEFAULT_BURN_IN)


def averaging(setup: Setup, arms: int, engine: str, seed: int, burn_in: int, steps: int) -> Run:
    """The run that gives the mean over these steps."""
    chosen = choice.pick(engine, setup, arms)
    return Run(setup, arms, chosen, seed, burn_in, windows(steps), averages=True, wanted=always_wanted(setup))


def windows(steps: int) -> tuple[int, ...]:
    """A first quarter and the rest, whose difference shows drift.

    If there are steps enough, these are cut into eight in all, whose correlations show slow relaxation.
    """
    sides = (steps // 4, steps - steps // 4) if steps >= _FEWEST_FOR_TWO_WINDOWS else (steps,)
    if steps < _FEWEST_FOR_EIGHT:
        return sides
    cuts = (np.diff(np.arange(parts + 1) * side // parts) for side, parts in zip(sides, (2, 6), strict=True))
    return tuple(np.concatenate(list(cuts)).tolist())


def lengthened(run: Run, fixed_steps: int | None) -> Run:
    """With a longer burn-in and, unless they are fixed, at least as many measured steps."""
    burn_in = min(_GROWTH * run.burn_in, MAX_STEPS)
    return replace(run, burn_in=burn_in, windows=windows(fixed_steps or max(run.steps, burn_in)))
