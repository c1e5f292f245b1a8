"""`simulate`: one problem, one policy and one N."""

from collections.abc import Mapping
from typing import Any

from rbjax.arguments import names_its_options
from rbjax.engines.observers import RecordLike
from rbjax.errors import Failure
from rbjax.objectives.settings import Settings
from rbjax.policies.names import PolicyLike, one_policy
from rbjax.problems.model import Problem, require_problem
from rbjax.problems.start import StartLike
from rbjax.runtime.cluster import connected
from rbjax.runtime.devices import Hardware
from rbjax.runtime.progress import progress_bar
from rbjax.runtime.runner import Runner
from rbjax.studies import measuring
from rbjax.studies.cells import Cell, Instance
from rbjax.studies.result import Result


@names_its_options
def simulate(
    problem: Problem,
    policy: PolicyLike | Mapping[str, PolicyLike] = "id",
    arms: float | None = None,
    *,
    budget_fraction: float | None = None,
    budget: int | None = None,
    constraint: str | None = None,
    horizon: int | None = None,
    discount: float | None = None,
    unvisited: str | None = None,
    steps: int | None = None,
    burn_in: int | None = None,
    replications: int | None = None,
    seed: int = 0,
    start: StartLike | None = None,
    engine: str = "auto",
    rel_error: float | None = None,
    max_work: float | None = None,
    control_variates: bool = True,
    record: RecordLike | None = None,
    schedule: str | None = None,
    scheduler: Any = None,
    progress: bool | None = None,
) -> Result:
    """Estimates the reward and the optimality gap of one policy with N arms.

    Args:
        problem: The arms and their budgets.
        policy: A policy, a built-in one's name, `module:name`, or the path of a policy file.
        arms: N. By default it is 1,000, or as many as `start` or the problem lists.
        budget_fraction: α, in place of the problem's own.
        budget: A whole number of active arms, in place of the problem's own budget.
        constraint: `at_most` or `exactly`, in place of the problem's own.
        horizon: The number of steps whose rewards are added up, in place of the problem's own.
        discount: Step t counts discountᵗ times. It replaces the problem's own.
        unvisited: For a policy given by name: `return` or `uniform`, its rule in states that the LP never visits.
        steps: The measured steps of each replication. By default there are at least 1,000.
        burn_in: The steps before measuring. By default it is lengthened until the convergence checks pass.
        replications: How many independent runs to make. By default it is 32 to 1,024, by their cost.
        seed: Decides every random draw.
        start: In place of the problem's own: `stationary`, `uniform`, a state's index, a distribution, or each arm's
            state. Naming one turns off the check from other starts.
        engine: `auto`, `per_arm`, `counts` or `hybrid`. All are exact.
        rel_error: Works on until the gap's 95% interval is within this share of the gap.
        max_work: The cap on that work and on lengthened runs, in arm-steps. By default it is 10¹¹ and 3·10¹⁰.
        control_variates: Whether to cut the variance with terms of known mean.
        record: What else to keep of each replication: `actions_by_arm`, `reward_by_arm`, `reward_by_step` or an
            `Observer`. Give one, a list, or a dict with labels.
        schedule: `cpu` or `gpu`: how batches are laid out. It changes no result.
        scheduler: A Dask client or a scheduler's address, whose workers then do the simulating. It changes no result.
        progress: Whether to show progress. By default it is shown: as a bar on a terminal, or else as occasional lines.

    Returns:
        The reward and the gap with their error bars, and how they were measured.

    Example:
        >>> result = rbjax.simulate(rbjax.load("three-state"), "id", arms=100, replications=64)
        >>> round(result.ratio, 2), result.convergence
        (0.96, 'passed')
    """
    settings = Settings.checked(
        steps=steps, burn_in=burn_in, replications=replications, seed=seed, start=start, engine=engine,
        rel_error=rel_error, max_work=max_work, control_variates=control_variates, record=record, schedule=schedule,
    )  # fmt: skip
    problem = require_problem(problem).replace(
        budget_fraction=budget_fraction, budget=budget, constraint=constraint, horizon=horizon, discount=discount
    )
    arms = problem.arms_or_default(arms, start)
    cell = Cell(Instance(problem.name, problem, {}), *one_policy(policy, unvisited), arms)
    measuring.require_room_to_record([cell], settings)
    with connected(scheduler, settings.schedule) as cluster, progress_bar(progress) as bar:
        runner = Runner(Hardware.local(settings.schedule), bar, cluster=cluster)
        outcome = measuring.measure(measuring.prepare([cell], settings), runner)[cell]
    if isinstance(outcome, Failure):
        raise outcome
    outcome.result.provenance.update(measuring.provenance([cell], settings))
    measuring.warn(outcome.result.warnings)
    return outcome.result
