"""One replication, watched step by step."""

from dataclasses import dataclass

import jax
import numpy as np

from rbjax.engines.per_arm import dynamics
from rbjax.engines.per_arm.watching import Sights, watch
from rbjax.errors import seed_number, whole_number
from rbjax.objectives.choice import objective_of, setup_for
from rbjax.objectives.settings import MAX_STEPS
from rbjax.policies.names import PolicyLike
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.start import StartLike

MAX_FRAMES = 10_000
_BANDS = 500


@dataclass(frozen=True, repr=False)
class Trace:
    """Each frame averages the steps from its entry of `times` to the next. Shares are of all N arms.

    `histogram` and `following` are [frames, S]: the arms in each state, and those of them whose action was
    their ideal one, as drawn from the single-arm policy. `following_by_id` is [frames, bands]: the share that
    follow, in each of up to 500 bands of consecutive IDs. `budget_use` is [frames, K].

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
    following: np.ndarray
    following_by_id: np.ndarray
    reward: np.ndarray
    budget_use: np.ndarray

    @property
    def share_following(self) -> np.ndarray:
        """[frames]: the share of all arms that follow the single-arm policy."""
        return self.following.sum(axis=1)

    def __repr__(self) -> str:
        return (
            f"Trace of {self.policy} on {self.problem}: N = {self.arms:,}, {self.steps:,} steps in {len(self.times)} "
            f"frames. In the last, the reward is {self.reward[-1]:.4g} and {self.share_following[-1]:.1%} follow."
        )


def trace(
    problem: Problem,
    policy: PolicyLike = "id",
    arms: float | None = None,
    *,
    steps: int = 1000,
    frames: int = 200,
    start: StartLike | None = None,
    seed: int = 0,
    unvisited: str | None = None,
) -> Trace:
    """Simulates one replication arm by arm, with no burn-in. Memory depends on `frames`, not on `steps`.

    Args:
        problem: The arms and their budgets.
        policy: A policy or its name, as in `simulate`.
        arms: N.
        steps: How many to run.
        frames: Into how many stretches of time they are averaged.
        start: Where the arms start, as in `simulate`.
        seed: Decides every random draw.
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.

    Returns:
        What the arms did in each frame.

    Example:
        >>> watched = rbjax.trace(rbjax.load("three-state"), "id", arms=50, steps=20, frames=4)
        >>> watched.histogram.shape
        (4, 3)
    """
    count = whole_number("arms", require_problem(problem).arms_or_default(arms), 1, dynamics.MAX_ARMS)
    steps, bands = whole_number("steps", steps, 1, MAX_STEPS), min(count, _BANDS)
    edges = np.linspace(0, steps, min(whole_number("frames", frames, 1, MAX_FRAMES), steps) + 1).round().astype(int)
    setup = setup_for(problem, policy, count, start, unvisited)
    with jax.enable_x64(True):
        by_frame = watch(setup, count, seed_number(seed), np.diff(edges).tolist(), bands)
        seen = Sights(*map(np.array, zip(*by_frame, strict=True)))
    shares = seen.counts.reshape(-1, problem.states, 2) / count
    return Trace(
        problem=problem.name,
        policy=setup.label,
        arms=count,
        steps=steps,
        upper_bound=objective_of(problem).bound(setup, count).upper_bound,
        times=edges[:-1],
        histogram=shares.sum(axis=-1),
        following=shares[..., 1],
        following_by_id=seen.following / np.diff(-(-np.arange(bands + 1) * count // bands)),
        reward=seen.payoffs[:, 0] / count,
        budget_use=seen.payoffs[:, 1:] / count,
    )
