"""A simulation, watched step by step."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from rbjax.engines import choice
from rbjax.engines.jobs import Job, Run, Wanted
from rbjax.engines.outputs import Histograms
from rbjax.engines.per_arm import dynamics
from rbjax.engines.per_arm.watching import Sights, watch
from rbjax.engines.setup import Setup
from rbjax.errors import InputError, whole_number
from rbjax.objectives.choice import objective_of, setup_for
from rbjax.objectives.settings import Settings
from rbjax.policies.names import PolicyLike
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.start import StartLike
from rbjax.problems.timing import steps_to_follow
from rbjax.relaxation.timed import rewards_by_step
from rbjax.runtime.cluster import connected
from rbjax.runtime.devices import Hardware
from rbjax.runtime.progress import progress_bar
from rbjax.runtime.runner import Runner

MAX_FRAMES = 10_000
MAX_ENTRIES = 10**8
_ID_RANGES = 500


class Band(NamedTuple):
    """How a curve varies: 95% of the replications lie from `low` to `high`, and its mean has standard error `se`."""

    low: np.ndarray
    high: np.ndarray
    se: np.ndarray


@dataclass(frozen=True, repr=False)
class Trace:
    """What the arms did over time. Each frame averages the steps from its entry of `times` to the next.

    Attributes:
        problem: The problem's name.
        policy: The policy's label.
        arms: N.
        steps: How many were run.
        upper_bound: The LP's bound, as in `simulate`.
        times: [frames]: the first step of each.
        histogram: [frames, S]: the share of arms in each state. Over replications, it is taken as each frame begins.
        reward: [frames], per arm and step, with no discount.
        budget_use: [frames, K], likewise.
        lp_reward: [frames]: what the LP's solution earns.
        following: [frames, S]: the share of all arms that are in each state and take their ideal action, as drawn from
            the single-arm policy. It is None over replications.
        following_by_id: [frames, ranges]: the share that do so in each of up to 500 ranges of consecutive IDs. It is
            None over replications.
        replications: Over how many the curves are averaged.
        engine: The engine that ran them.
        reward_band: Over replications: the `low`, `high` and `se` of `reward`.
        budget_use_band: Likewise.
        histogram_band: Likewise.
        state_names: The problem's, if it has any.

    Example:
        >>> watched = rbjax.trace(rbjax.load("three-state"), "id", arms=50, steps=20, frames=4)
        >>> watched.times.tolist()
        [0, 5, 10, 15]
    """

    problem: str
    policy: str
    arms: int
    steps: int
    upper_bound: float
    times: np.ndarray
    histogram: np.ndarray
    reward: np.ndarray
    budget_use: np.ndarray
    lp_reward: np.ndarray
    following: np.ndarray | None = None
    following_by_id: np.ndarray | None = None
    replications: int = 1
    engine: str = "per_arm"
    reward_band: Band | None = None
    budget_use_band: Band | None = None
    histogram_band: Band | None = None
    state_names: np.ndarray | None = None

    @property
    def share_following(self) -> np.ndarray | None:
        """[frames]: the share of all arms that follow the single-arm policy. It is None over replications."""
        return None if self.following is None else self.following.sum(axis=1)

    def __repr__(self) -> str:
        following = self.share_following
        more = f", over {self.replications:,} replications" if following is None else f" and {following[-1]:.1%} follow"
        return (
            f"Trace of {self.policy} on {self.problem}: N = {self.arms:,}, {self.steps:,} steps in {len(self.times)} "
            f"frames. In the last, the reward is {self.reward[-1]:.4g}{more}."
        )


def trace(
    problem: Problem,
    policy: PolicyLike = "id",
    arms: float | None = None,
    *,
    steps: int | None = None,
    frames: int = 200,
    replications: int = 1,
    start: StartLike | None = None,
    seed: int = 0,
    unvisited: str | None = None,
    engine: str = "auto",
    scheduler: Any = None,
    progress: bool | None = None,
) -> Trace:
    """Follows the arms from their start, with no burn-in. Memory depends on `frames`, not on `steps`.

    Args:
        problem: The arms and their budgets.
        policy: A policy or its name, as in `simulate`.
        arms: N.
        steps: How many to run. By default they are those that count with a horizon or a discount, and otherwise 1,000.
        frames: Into how many stretches of time they are averaged.
        replications: One is watched arm by arm. More give mean curves with bands, on the fastest engine that applies.
        start: Where the arms start, as in `simulate`.
        seed: Decides every random draw.
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        engine: For more than one replication, as in `simulate`.
        scheduler: Likewise.
        progress: Likewise.

    Returns:
        What the arms did in each frame.

    Example:
        >>> watched = rbjax.trace(rbjax.load("three-state"), "id", arms=50, steps=20, frames=4)
        >>> watched.histogram.shape
        (4, 3)
    """
    settings = Settings.checked(steps=steps, replications=replications, seed=seed, engine=engine)
    count, steps = require_problem(problem).arms_or_default(arms, start), steps_to_follow(problem, settings.steps)
    edges = np.linspace(0, steps, min(whole_number("frames", frames, 1, MAX_FRAMES), steps) + 1).round().astype(int)
    setup, lengths = setup_for(problem, policy, count, start, unvisited), tuple(np.diff(edges).tolist())
    if (settings.replications or 1) == 1:
        curves = curves_alone(setup, whole_number("arms", count, 1, dynamics.MAX_ARMS), settings.seed, lengths)
    else:
        wanted = (Wanted("histograms", Histograms),)
        run = Run(setup, count, choice.pick(settings.engine, setup, count), settings.seed, 0, lengths, wanted=wanted)
        curves = _replicated(Job(run, range(settings.replications or 1)), scheduler, progress)
    bound = objective_of(problem).bound(setup, count)
    planned = np.full(len(lengths), bound.upper_bound)
    if problem.is_timed:
        planned = np.add.reduceat(rewards_by_step(setup.problem, bound.y)[:steps], edges[:-1]) / lengths
    return Trace(
        problem.name,
        setup.label,
        count,
        steps,
        bound.upper_bound,
        edges[:-1],
        lp_reward=planned,
        state_names=problem.state_names,
        **curves,
    )


def curves_alone(setup: Setup, arms: int, seed: int, lengths: tuple[int, ...]) -> dict[str, Any]:
    """The curves of one replication, which is stepped alone and with no padding."""
    ranges = min(arms, _ID_RANGES)
    with jax.enable_x64(True):
        seen = Sights(*map(np.array, zip(*watch(setup, arms, seed, lengths, ranges), strict=True)))
    shares = seen.counts.reshape(len(lengths), -1, 2) / arms
    return {
        "histogram": shares.sum(axis=-1),
        "following": shares[..., 1],
        "following_by_id": seen.following / np.diff(-(-np.arange(ranges + 1) * arms // ranges)),
        "reward": seen.payoffs[:, 0] / arms,
        "budget_use": seen.payoffs[:, 1:] / arms,
    }


def _replicated(job: Job, scheduler: Any, progress: bool | None) -> dict[str, Any]:
    run, count, payoffs = job.run, len(job.replications), 1 + len(job.run.setup.problem.c)
    if (entries := count * len(run.windows) * (payoffs + run.setup.problem.states)) > MAX_ENTRIES:
        raise InputError(
            f"This trace would hold {entries:,} numbers, and the limit is {MAX_ENTRIES:,}. "
            "Use fewer frames or replications."
        )
    with connected(scheduler, None) as cluster, progress_bar(progress) as bar:
        [records] = Runner(Hardware.local(), bar, cluster=cluster).fetch([job])
    means = records["payoffs"] / run.arms / np.array(run.windows)[:, None]
    curves: dict[str, Any] = {"replications": count, "engine": run.engine.name}
    for name, values in {
        "reward": means[..., 0],
        "budget_use": means[..., 1:],
        "histogram": records["histograms"] / run.arms,
    }.items():
        low, high = np.quantile(values, [0.025, 0.975], axis=0)
        curves |= {name: values.mean(axis=0), f"{name}_band": Band(low, high, values.std(axis=0, ddof=1) / count**0.5)}
    return curves
