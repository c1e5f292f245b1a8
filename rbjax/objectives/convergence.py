"""Whether a run measured the long-run average, and what to report if it did not."""

from typing import NamedTuple

import numpy as np

from rbjax.engines.jobs import Run
from rbjax.engines.limits import limits
from rbjax.estimation.estimates import Estimate
from rbjax.estimation.samples import Samples
from rbjax.objectives.interface import Verdict
from rbjax.objectives.lengths import default_burn_in, diagnostics, longest_useful_burn_in
from rbjax.objectives.other_starts import ByStart


class Strictness(NamedTuple):
    """The burn-in must last this many `relaxations`, unless the memory score against that is below `score`.

    A system that is known to be slow must also be `well_sampled`. If it has visited some attractor only a few times,
    the replications are lopsided, and their mean is likely to be off.
    """

    relaxations: int
    score: float
    well_sampled: bool = False


# A user's own burn-in gets the benefit of the doubt. A default one gets less, as a false alarm only costs time. After
# one failure, the next run must show that it is long enough, or a slow system would pass sooner or later by luck.
OWN_BURN_IN, FIRST_TRY, AFTER_FAILING = Strictness(4, 3.7), Strictness(4, 2.5), Strictness(8, 0.0, well_sampled=True)

_RELAXATIONS_IN_RUN = 50  # A memory this much shorter than the run is harmless, even with no burn-in.
_BOUND_LEVEL = 1e-6
_LP_ACCURACY = 1e-6
_SAME_POLICY = 1e-12


class Symptoms(NamedTuple):
    """The signs that a run is not yet a long-run average, which need no other run to show."""

    drifts: bool
    beats_bound: bool
    remembers: bool


def symptoms(samples: Samples, gap: Estimate, strictness: Strictness) -> Symptoms:
    """Those that the run shows."""
    run = samples.run
    # No long-run reward can be above the bound, so such a run still profits from its start.
    beats_bound = gap.mean < -_LP_ACCURACY * run.setup.problem.reward_size and gap.differs_from_zero(_BOUND_LEVEL)
    burn_in = min(run.burn_in, longest_useful_burn_in(run))
    harmless = max(burn_in / strictness.relaxations, run.steps / _RELAXATIONS_IN_RUN)
    remembers = samples.memory_score(harmless) > strictness.score or (strictness.well_sampled and samples.is_lopsided)
    return Symptoms(samples.drifts, beats_bound, remembers)


def has_guarantee(run: Run) -> bool:
    """Whether a theorem says that the start does not matter: for the ID policy, with the LP's own π."""
    setup, traits, policy = run.setup, run.setup.traits, run.setup.policy_at(0)
    if setup.problem.is_timed or not traits.has_fixed_order or traits.shuffles != (setup.problem.types > 1):
        return False
    if setup.derived(diagnostics).warning or not limits(setup.problem, run.arms).all():
        return False
    y = setup.relaxation.y.reshape(policy.shape)
    return bool(np.abs(y.sum(axis=-1, keepdims=True) * policy - y).max() <= _SAME_POLICY)


def judge(
    samples: Samples, gap: Estimate, found: Symptoms, comparison: ByStart | None, *, starts_checked: bool
) -> Verdict:
    """The verdict on a run, given its `comparison` with other starts if one was made."""
    run, by_start = samples.run, comparison.rewards if comparison else {}
    starts_differ = comparison.span if comparison else None
    failures = [_start_warning(by_start)] if starts_differ else []
    failures += filter(None, [_settling_warning(samples, found, blames_start=bool(starts_differ))])
    notes = [*filter(None, [run.setup.derived(diagnostics).warning]), *failures]
    if too_slow := default_burn_in(run.setup, run.arms) is None:
        notes.append("The single-arm chain mixes far too slowly for this to be a long-run average.")
    if failures:
        # A run that is still on its way says nothing about where it will end, so only what is certain is reported.
        problem, bound = run.setup.problem.as_simulated(run.arms), samples.reward.mean + gap.mean
        certain = (min(float(problem.fractions @ problem.r.min(axis=(1, 2))), bound), bound)
        return Verdict("failed", starts_differ if starts_differ and not found.drifts else certain, by_start, notes)
    checked = starts_checked and samples.drift is not None and not too_slow
    return Verdict("passed" if checked else "unchecked", None, by_start, notes)


def _start_warning(rewards: dict[str, float]) -> str:
    worst, best = min(rewards, key=rewards.__getitem__), max(rewards, key=rewards.__getitem__)
    return (
        f"The reward depends on the start: {rewards[worst]:.6g} from start {worst}, and {rewards[best]:.6g} "
        f"from start {best}. Name a start to study one of them."
    )


def _settling_warning(samples: Samples, found: Symptoms, blames_start: bool) -> str | None:
    after = f"after a burn-in of {samples.run.burn_in:,} steps"
    remedy = "Set a longer burn_in and more steps, or leave both out and raise max_work."
    if found.drifts:
        early, late = samples.early_and_late
        return (
            f"The reward still drifts {after}: {early:.6g} in the first quarter of the measured steps, and {late:.6g} "
            f"in the rest. The long-run reward need not lie between them. {remedy}"
        )
    if found.beats_bound:
        return f"The reward is above the bound, so it is not a long-run average yet. {remedy}"
    if found.remembers and not blames_start:
        return (
            f"The replications still remember their past {after}, so the N arms relax slowly or have several "
            f"attractors. Their mean reward so far is {samples.reward.mean:.6g}. {remedy}"
        )
    return None
