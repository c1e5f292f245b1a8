"""Which LP bounds a long-run average."""

from rbjax.engines.setup import Setup, has_closed_classes
from rbjax.problems.model import Problem


def bounding_problem(setup: Setup, arms: int) -> Problem:
    """With the kinds and budgets that N arms really have, and their start if it decides where they can end up."""
    problem = setup.problem.as_simulated(arms)
    return problem.starting_from(setup.start.shares(problem, arms)) if setup.derived(has_closed_classes) else problem
