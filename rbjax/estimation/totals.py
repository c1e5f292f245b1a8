"""Turns the records of a timed run into estimates."""

from functools import cached_property

import numpy as np

from rbjax.engines.setup import values
from rbjax.engines.timed_values import TimedValues
from rbjax.estimation.estimates import estimate
from rbjax.estimation.samples import Samples
from rbjax.problems.timing import NEGLIGIBLE


class TimedSamples(Samples):
    """Its estimates are of discounted totals per arm, unless they say otherwise."""

    @property
    def steps_averaged(self) -> int:
        return 1

    @property
    def total_weight(self) -> float:
        return float(self.run.setup.problem.weights.sum())

    @property
    def timed_values(self) -> TimedValues:
        """Those from which the controls are made."""
        timed_values = self.run.setup.derived(values)
        assert isinstance(timed_values, TimedValues)
        return timed_values

    @property
    def prices(self) -> np.ndarray:
        """The costs' controls are at the LP's prices already."""
        return np.ones(len(self.run.setup.problem.c))

    @cached_property
    def means(self) -> np.ndarray:
        first = self.timed_values.at_the_start
        return self.records.features[:, 0] / self.run.arms + np.r_[0 * first, first]

    @cached_property
    def resolution(self) -> np.ndarray:
        """It also covers the steps that were left out for their negligible weight."""
        setup, problem = self.run.setup, self.run.setup.problem
        units = problem.weights @ [setup.features(step).ordinary_unit for step in range(problem.steps)]
        totals = np.abs(self.records.features[:, 0]).max(axis=0) / self.run.arms
        left_out = NEGLIGIBLE * problem.weights.sum() * problem.reward_size * (problem.steps != problem.horizon)
        return units + self.rounding * totals + left_out * (np.arange(len(units)) == 0)

    @property
    def reward_without_luck(self) -> float:
        """The mean reward with the controls at their known weights: the bound, less the reduced costs paid."""
        payoffs, controls = np.split(self.means.mean(axis=0), 2)
        return float(payoffs[0] + controls[0] - controls[1:].sum())

    def reward_by_step(self) -> tuple[np.ndarray, np.ndarray]:
        """Each step's own reward, with no discount, and its standard error.

        With their weights they add up to `reward`.
        """
        rewards = self.records.short_windows[..., 0].T / self.run.arms
        controls, floor = self.controls[: rewards.shape[1]], self.run.setup.features().ordinary_unit[0]
        estimates = [estimate(each, controls, floor) for each in np.ascontiguousarray(rewards)]
        return np.array([each.mean for each in estimates]), np.array([each.se for each in estimates])
