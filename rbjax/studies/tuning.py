"""Tunes the ID policy's single-arm probabilities for one N, with optax.

The selection by ID has no gradient. So each probability is moved up and down on common random numbers, and
the difference in reward is its slope. Moves stay inside the simplex, and so does Adam, by projection.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from rbjax import storage
from rbjax.engines.jobs import Job, Run
from rbjax.errors import real_number, seed_number, whole_number
from rbjax.estimation.estimates import estimate
from rbjax.estimation.samples import Samples
from rbjax.objectives.choice import objective_of, setup_for
from rbjax.objectives.settings import Settings
from rbjax.policies import ID, save
from rbjax.problems.model import Problem, require_long_run, require_problem
from rbjax.runtime.devices import Hardware
from rbjax.runtime.progress import Progress, progress_bar
from rbjax.runtime.runner import Runner
from rbjax.studies.result import Result
from rbjax.studies.simulation import simulate

_SLOPES_PER_STEP = 12
_PERTURBATION = 0.06
_ARMS_PER_RUN = 5000
_VALIDATION = 16  # Times the replications of one run.
_SIGNIFICANCE = 0.01


@dataclass(frozen=True, repr=False)
class Tuning:
    """`before` and `after` come from seeds that tuning never saw. Unless `improved`, `policy` is the first one.

    Example:
        >>> tuning = rbjax.tune(rbjax.load("three-state"), arms=20, iterations=2)
        >>> tuning.save("tuned.json")
    """

    policy: ID
    improved: bool
    before: Result
    after: Result

    def save(self, path: storage.PathLike) -> None:
        """Writes a .json file that `simulate` and `study` accept as a policy."""
        save(self.policy, path)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        results = {"before": self.before.row(), "after": self.after.row()}
        outcome = {"improved": self.improved, "single_arm_policy": self.policy.single_arm_policy}
        return results | outcome | {"provenance": self.before.provenance}

    def __repr__(self) -> str:
        lines = [f"Tuning id on {self.before.problem}, N = {self.before.arms:,} (fresh seeds; ± is a 95% interval)"]
        for name, result in (("before", self.before), ("after", self.after)):
            lines.append(
                f"  {name:<7} reward {result.reward}, {result.ratio:.4f} of the bound, convergence {result.convergence}"
            )
        return "\n".join(lines + ["  Nothing better was found, so the starting policy is kept."] * (not self.improved))


def tune(
    problem: Problem,
    arms: int = 100,
    *,
    unvisited: str = "return",
    single_arm_policy: ArrayLike | None = None,
    iterations: int = 80,
    learning_rate: float = 0.05,
    seed: int = 0,
    progress: bool | None = None,
) -> Tuning:
    """Improves the ID policy's single-arm probabilities for one N.

    Args:
        problem: The arms and their budgets.
        arms: N.
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        single_arm_policy: Where to search from. By default it is the LP's.
        iterations: The steps of Adam.
        learning_rate: Its first learning rate.
        seed: Decides every random draw.
        progress: As in `simulate`.

    Returns:
        The best policy that was found, and its reward beside the first one's.

    Example:
        >>> tuning = rbjax.tune(rbjax.load("three-state"), arms=20, iterations=2)
        >>> tuning.before.arms
        20
    """
    iterations, seed = whole_number("iterations", iterations, 1, 10**6), seed_number(seed)
    require_long_run(require_problem(problem), "tune", "Leave that out.")
    first = ID(unvisited=unvisited, single_arm_policy=single_arm_policy)
    setup, arms = setup_for(problem, first, arms), problem.arms_or_default(arms)
    search = _Search(objective_of(problem).first_run(setup, arms, Settings(engine="per_arm")), seed)
    with progress_bar(progress) as bar:
        found = search.climb(iterations, real_number("learning_rate", learning_rate, 0, 1), bar)
    gain = estimate(np.subtract(*search.rewards([found, setup.policy_at(0)], _VALIDATION)))
    improved = gain.mean > 0 and gain.differs_from_zero(_SIGNIFICANCE)
    best = ID(single_arm_policy=setup.problem.as_given(found if improved else setup.policy_at(0)))
    before = simulate(problem, first, arms, seed=seed, progress=progress)
    after = simulate(problem, best, arms, seed=seed, progress=progress) if improved else before
    return Tuning(best, improved, before, after)


class _Search:
    """Compares single-arm policies in runs like `run`, each time on new seeds that no user can give."""

    def __init__(self, run: Run, seed: int) -> None:
        self._run, self._hardware, self._random = run, Hardware.local(), np.random.default_rng([seed, run.arms])

    def rewards(self, policies: Sequence[np.ndarray], effort: int = 1) -> np.ndarray:
        """[policies, R], on common random numbers."""
        common = replace(self._run, seed=int(self._random.integers(2**63)) + 2**128)
        return sampled_rewards(common, policies, effort * max(4, _ARMS_PER_RUN // common.arms), Runner(self._hardware))

    def climb(self, iterations: int, learning_rate: float, progress: Progress) -> np.ndarray:
        """The policy that Adam reaches from the run's own."""
        import optax

        policy, scale = self._run.setup.policy_at(0), self._run.setup.problem.reward_size or 1
        optimiser = optax.adam(optax.cosine_decay_schedule(learning_rate, iterations))
        moments, entries = optimiser.init(_single(policy)), [entry for entry in np.ndindex(policy.shape) if entry[-1]]
        progress.expect(iterations)
        for _ in range(iterations):
            chosen = [entries[i] for i in self._random.permutation(len(entries))[:_SLOPES_PER_STEP]]
            gradient = slopes(policy, chosen, self.rewards).mean(axis=-1)
            update, moments = optimiser.update(_single(-gradient / scale), moments)
            policy = _allowed(self._run.setup.problem, _projected(policy + np.asarray(update)))
            progress.advance(1)
        return policy


def slopes(
    policy: np.ndarray, entries: Sequence[tuple[int, ...]], rewards: Callable[[Sequence[np.ndarray]], np.ndarray]
) -> np.ndarray:
    """[M, S, A, R]: how the reward changes as each of `entries` gains at the cost of its state's other actions."""
    pairs = []
    for entry in entries:
        direction = np.zeros_like(policy)
        direction[entry[:2]] = -1 / (policy.shape[-1] - 1)
        direction[entry] = 1
        pairs += [_projected(policy + sign * _PERTURBATION * direction) for sign in (1, -1)]
    outcomes = rewards(pairs)
    result = np.zeros((*policy.shape, outcomes.shape[1]))
    for i, entry in enumerate(entries):
        result[entry] = (outcomes[2 * i] - outcomes[2 * i + 1]) / (pairs[2 * i][entry] - pairs[2 * i + 1][entry])
    return result


def sampled_rewards(run: Run, policies: Sequence[np.ndarray], replications: int, runner: Runner) -> np.ndarray:
    """[policies, R], all on the random numbers of `run`."""
    problem = run.setup.problem
    controllers = (ID(single_arm_policy=problem.as_given(_allowed(problem, one))).build(problem) for one in policies)
    setups = [replace(run.setup, controller=controller) for controller in controllers]
    jobs = [Job(replace(run, setup=setup), range(replications)) for setup in setups]
    samples = [Samples(job.run, records, True) for job, records in zip(jobs, runner.fetch(jobs), strict=True)]
    return np.array([each.rewards for each in samples])


def _allowed(problem: Problem, policy: np.ndarray) -> np.ndarray:
    """With the chances of unavailable actions given to action 0."""
    if problem.available is None:
        return policy
    kept = policy * problem.available
    return kept + (policy - kept).sum(axis=-1, keepdims=True) * np.eye(1, problem.actions)[0]


def _projected(policy: np.ndarray) -> np.ndarray:
    """The nearest distributions. Done here in float64, so that a probability of 0 or 1 stays exact."""
    shifts = (np.cumsum(-np.sort(-policy), axis=-1) - 1) / np.arange(1, policy.shape[-1] + 1)
    projected = np.maximum(policy - shifts.max(axis=-1, keepdims=True), 0)
    return projected / projected.sum(axis=-1, keepdims=True)


def _single(array: np.ndarray) -> jax.Array:
    return jax.numpy.asarray(array, "float32")
