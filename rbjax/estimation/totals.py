"""Turns the records of a timed run into estimates."""

from functools import cached_property

import numpy as np

from rbjax.engines.setup import Setup, values
from rbjax.engines.timed_values import TimedValues
from rbjax.estimation.estimates import estimate
from rbjax.estimation.samples import Means, Samples
from rbjax.problems.timing import NEGLIGIBLE


def timed_values(setup: Setup) -> TimedValues:
    """Those from which the controls are made."""
    found = setup.derived(values)
    assert isinstance(found, TimedValues)
    return found


class TimedSamples(Samples):
    """Its estimates are of discounted totals per arm, unless they say otherwise."""

    @property
    def total_weight(self) -> float:
        return float(self.run.setup.problem.weights.sum())

    @property
    def prices(self) -> np.ndarray:
        """The costs' controls are at the LP's prices already."""
        return np.ones(len(self.run.setup.problem.c))

    @cached_property
    def payoffs(self) -> Means:
        """The reward's resolution also covers the steps that were left out for their negligible weight."""
        (means, resolution), problem = super().payoffs, self.run.setup.problem
        left_out = NEGLIGIBLE * self.total_weight * problem.reward_size * (problem.steps != problem.horizon)
        return Means(means, resolution + left_out * (np.arange(len(resolution)) == 0))

    @cached_property
    def martingales(self) -> Means:
        means, resolution = super().martingales
        return Means(means + timed_values(self.run.setup).at_the_start, resolution)

    @property
    def reward_without_luck(self) -> float:
        """The mean reward with the controls at their known weights: the bound, less the reduced costs paid."""
        payoffs, controls = self.payoffs.means.mean(axis=0), self.martingales.means.mean(axis=0)
        return float(payoffs[0] + controls[0] - controls[1:].sum())

    def reward_by_step(self) -> tuple[np.ndarray, np.ndarray]:
        """Each step's own reward, with no discount, and its standard error.

        With their weights they add up to `reward`.
        """
        rewards = self.records["reward_by_step"].T
        controls, floor = self.controls[: rewards.shape[1]], self.run.setup.payoff_tables.ordinary_units()[0][0, 0]
        estimates = [estimate(each, controls, floor) for each in np.ascontiguousarray(rewards)]
        return np.array([each.mean for each in estimates]), np.array([each.se for each in estimates])
