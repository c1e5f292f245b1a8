"""Turns the records of a run into estimates."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rbjax.engines.jobs import Records, Run, features
from rbjax.experiments.estimates import Estimate, estimate

DRIFT_LEVEL = 5e-4
_RARE_EVENT_LEVEL = 1e-7
_FEWEST_FOR_DRIFT = 8
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Samples:
    run: Run
    records: Records
    control_variates: bool

    @cached_property
    def means(self) -> np.ndarray:
        """[R, F], per arm and step: the reward, the costs, then a control for each."""
        return self.records.features.sum(axis=1) / (self.run.arms * self.run.steps)

    @property
    def rewards(self) -> np.ndarray:
        return self.means[:, 0]

    @cached_property
    def resolution(self) -> np.ndarray:
        """[F]: what rounding alone can do to a mean."""
        return self.run.setup.derived(features).unit + _ROUNDING * np.abs(self.means).max(axis=0)

    @cached_property
    def _offsets(self) -> np.ndarray:
        """For each control, its mean if that is too far from zero for chance: a rare event was never drawn."""
        columns = range(self.means.shape[1] // 2, self.means.shape[1])
        means = [estimate(self.means[:, column], floor=self.resolution[column]) for column in columns]
        return np.array([mean.mean if mean.differs_from_zero(_RARE_EVENT_LEVEL) else 0.0 for mean in means])

    @property
    def unseen(self) -> float:
        """How much reward is owed to transitions that are too rare to have been drawn."""
        return abs(float(self._offsets[0]))

    @cached_property
    def _usable(self) -> np.ndarray:
        half = self.means.shape[1] // 2
        varies = self.means[:, half:].std(axis=0) > 16 * self.resolution[half:]
        return half + np.flatnonzero(varies & (self._offsets == 0) & self.control_variates)

    @property
    def controls(self) -> np.ndarray:
        return self.means[:, self._usable]

    @cached_property
    def reward(self) -> Estimate:
        return self._widened(estimate(self.rewards, self.controls, self.resolution[0]))

    @cached_property
    def plain_reward(self) -> Estimate:
        return self._widened(estimate(self.rewards, floor=self.resolution[0]))

    def _widened(self, reward: Estimate) -> Estimate:
        return replace(reward, se=math.hypot(reward.se, self.unseen))

    def budget_use(self) -> list[Estimate]:
        uses = {column: estimate(self.means[:, column]) for column in range(1, self.means.shape[1] // 2)}
        return [use if np.ptp(self.means[:, column]) else replace(use, se=0 * use.se) for column, use in uses.items()]

    def reward_by_type(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and its standard error, per arm of each kind. A kind with no arms has NaN."""
        problem, totals = self.run.setup.problem, self.records.by_type
        if not problem.population:
            return None
        arms = problem.type_counts(self.run.arms)
        means = totals / (np.where(arms > 0, arms, np.nan) * self.run.steps)
        errors = means.std(axis=0, ddof=1) / math.sqrt(len(means)) if len(means) > 1 else np.nan * means[0]
        return means.mean(axis=0), errors

    @cached_property
    def drift(self) -> Estimate | None:
        """The reward of the first quarter of the measured steps less that of the rest."""
        if len(self.run.windows) < 2 or len(self.means) < _FEWEST_FOR_DRIFT:
            return None
        change = self._windows[:, 0] - self._windows[:, 1]
        return estimate(change[:, 0], change[:, self._usable], 4 * self.resolution[0])

    @property
    def drifts(self) -> bool:
        return self.drift is not None and self.drift.differs_from_zero(DRIFT_LEVEL)

    @property
    def window_rewards(self) -> list[float]:
        return self._windows[..., 0].mean(axis=0).tolist()

    @cached_property
    def _windows(self) -> np.ndarray:
        return self.records.features / (self.run.arms * np.array(self.run.windows, float)[:, None])
