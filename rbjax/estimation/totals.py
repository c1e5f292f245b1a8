"""Turns the records of a timed run into estimates."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from rbjax.engines.setup import values
from rbjax.engines.timed_values import TimedValues
from rbjax.estimation.estimates import Estimate, estimate
from rbjax.estimation.samples import Samples
from rbjax.problems.timing import NEGLIGIBLE


class TimedSamples(Samples):
    """Its estimates are of discounted totals per arm, unless they say otherwise."""

    @property
    def steps_averaged(self) -> int:
        return 1

    @cached_property
    def means(self) -> np.ndarray:
        timed_values = self.run.setup.derived(values)
        assert isinstance(timed_values, TimedValues)
        first = timed_values.at_the_start
        return self.records.features[:, 0] / self.run.arms + np.r_[0 * first, first]

    @cached_property
    def resolution(self) -> np.ndarray:
        """It also covers the steps that were left out for their negligible weight."""
        setup, problem = self.run.setup, self.run.setup.problem
        units = problem.weights @ [setup.features(step).ordinary_unit for step in range(problem.steps)]
        totals = np.abs(self.records.features[:, 0]).max(axis=0) / self.run.arms
        left_out = NEGLIGIBLE * problem.weights.sum() * problem.reward_size * (problem.steps != problem.horizon)
        return units + self.rounding * totals + left_out * (np.arange(len(units)) == 0)

    def budget_use(self) -> list[Estimate]:
        """The mean of each cost in a step, where each step has its weight."""
        total = float(self.run.setup.problem.weights.sum())
        return [replace(use, mean=use.mean / total, se=use.se / total) for use in super().budget_use()]

    def reward_by_step(self) -> tuple[np.ndarray, np.ndarray]:
        """Each step's own reward, with no discount, and its standard error.

        With their weights they add up to `reward`.
        """
        rewards = self.records.short_windows[..., 0].T / self.run.arms
        controls, floor = self.controls[: rewards.shape[1]], self.run.setup.features().ordinary_unit[0]
        estimates = [estimate(each, controls, floor) for each in np.ascontiguousarray(rewards)]
        return np.array([each.mean for each in estimates]), np.array([each.se for each in estimates])
