"""Turns the records of a run into estimates."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rbjax.engines.jobs import Records, Run
from rbjax.engines.setup import has_closed_classes
from rbjax.estimation import memory, rare_events
from rbjax.estimation.estimates import RARE_EVENT_LEVEL, Estimate, Regression, estimate, regress
from rbjax.policies.counting.count_rule import CountRule

DRIFT_LEVEL = 5e-4
_FEWEST_FOR_DRIFT = 8
_ROUNDING, _ROUNDING_IN_BANDS = 1e-13, 2.0**-31


class _Control(NamedTuple):
    """Each replication's mean of something whose true mean is zero, and what `rounding` can do to that.

    A martingale term is the `mix` [1 + K] of the payoffs' controls.
    """

    means: np.ndarray
    rounding: float
    mix: np.ndarray | None = None

    @property
    def varies(self) -> bool:
        return bool(self.means.std() > 16 * self.rounding)

    @property
    def offset(self) -> float:
        """Its mean if that is too far from zero for chance: a rare event was never drawn."""
        mean = estimate(self.means, floor=self.rounding)
        return mean.mean if mean.differs_from_zero(RARE_EVENT_LEVEL) else 0.0


@dataclass(frozen=True)
class Samples:
    """The first replications of a run. All estimates are per arm and per step.

    If the run `is_stationary` after its burn-in, the end terms have mean zero, and so serve as controls too.
    """

    run: Run
    records: Records
    control_variates: bool
    is_stationary: bool = False

    @property
    def steps_averaged(self) -> int:
        """By how many steps the totals are divided."""
        return self.run.steps

    @property
    def total_weight(self) -> float:
        """What a payoff of 1 at every step comes to in the `means`."""
        return 1.0

    @cached_property
    def means(self) -> np.ndarray:
        """[R, F], per arm and step: the reward, the costs, then a control for each."""
        return self.records.features.sum(axis=1) / (self.run.arms * self.steps_averaged)

    @property
    def rewards(self) -> np.ndarray:
        """[R]: each replication's plain mean."""
        return self.means[:, 0]

    @cached_property
    def resolution(self) -> np.ndarray:
        """[F]: what rounding alone can do to a mean."""
        return self.run.setup.features().ordinary_unit + self.rounding * np.abs(self.means).max(axis=0)

    @property
    def rounding(self) -> float:
        """The share of a total that adding up can lose."""
        return _ROUNDING_IN_BANDS if self.run.setup.features().is_banded else _ROUNDING

    @property
    def _payoffs(self) -> int:
        return self.means.shape[1] // 2

    @property
    def prices(self) -> np.ndarray:
        """[K]: the weights at which the costs' controls, with the reward's, leave only the LP's reduced costs."""
        return self.run.setup.relaxation.prices

    @cached_property
    def _mixes(self) -> np.ndarray:
        """[1 + K, 1 + K]: each row mixes the payoffs' controls into one: the reward's, all costs at their `prices`, and
        then each cost but the dearest. So two controls do most of the work, however many budgets there are.
        """
        reward, *costs = np.eye(self._payoffs)
        if self.prices.any():
            dearest = np.abs(self.prices).argmax()
            costs = [np.r_[0, self.prices / self.prices[dearest]], *costs[:dearest], *costs[dearest + 1 :]]
        return np.array([reward, *costs])

    @cached_property
    def _candidates(self) -> list[_Control]:
        """All the controls, the most useful first.

        The martingale terms less the end terms are the reduced costs, from which only the steps that lose anything
        differ.
        """
        payoffs, extras = self._payoffs, self.records.extras / (self.run.arms * self.run.steps)
        mixes = list(zip(self._mixes, np.abs(self._mixes) @ self.resolution[payoffs:], strict=True))
        martingales = [_Control(self.means[:, payoffs:] @ mix, rounding, mix) for mix, rounding in mixes]
        if len(extras) < len(self.means) or not extras.size:
            return martingales
        ends = [_Control(extras[:, :payoffs] @ mix, rounding) for mix, rounding in mixes if self.is_stationary]
        own = [_Control(each, _ROUNDING) for each in extras[:, payoffs:].T]
        return [*martingales[:2], *own[:2], *ends[:2], *own[2:], *martingales[2:], *ends[2:]]

    @cached_property
    def _informative(self) -> list[_Control]:
        return [control for control in self._candidates if control.varies and not control.offset]

    @property
    def _usable(self) -> list[_Control]:
        return self._informative if self.control_variates else []

    def _martingales(self, controls: list[_Control], features: np.ndarray) -> np.ndarray:
        """[..., p]: those of the controls that windows have too, from their `features` [..., F]."""
        mixes = np.reshape([each.mix for each in controls if each.mix is not None], (-1, self._payoffs))
        return features[..., self._payoffs :] @ mixes.T

    @cached_property
    def controls(self) -> np.ndarray:
        """[R, p]: the means of the controls that are in use, the most useful first."""
        return np.reshape([control.means for control in self._usable], (-1, len(self.means))).T

    @cached_property
    def _regression(self) -> Regression:
        return regress(self.rewards, self.controls)

    @cached_property
    def unseen(self) -> float:
        """The least standard error of `reward`, for rounding and for events too rare to have been seen."""
        fitted = zip(self._regression.weights, self._usable, strict=True)
        mixes = (weight * control.mix for weight, control in fitted if control.mix is not None)
        return self._unseen(sum(mixes, np.zeros(self._payoffs)))

    @cached_property
    def plain_unseen(self) -> float:
        """The same for `plain_reward`."""
        return self._unseen(np.zeros(self._payoffs))

    def _unseen(self, weights: np.ndarray) -> float:
        rare = rare_events.allowance(self.run, len(self.rewards), weights)
        return float(max(rare, abs(self._candidates[0].offset), self.resolution[0]))

    @property
    def rests_on_unseen(self) -> bool:
        """Whether the allowance for rare events makes most of the error bar."""
        return self.unseen > 2 * max(self._regression.estimate.se, self.resolution[0])

    @cached_property
    def reward(self) -> Estimate:
        """The mean reward, corrected by the controls."""
        return self._regression.estimate.no_surer_than(self.unseen)

    @cached_property
    def plain_reward(self) -> Estimate:
        """The mean reward alone."""
        return estimate(self.rewards, floor=self.plain_unseen)

    def budget_use(self) -> list[Estimate]:
        """The mean of each cost in a step, where each step has its weight."""
        costs = self.means[:, 1 : self._payoffs].T / self.total_weight
        uses = [estimate(each) for each in costs]
        return [use if np.ptp(each) else replace(use, se=0 * use.se) for each, use in zip(costs, uses, strict=True)]

    def reward_by_type(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and its standard error, per arm of each kind. A kind with no arms has NaN."""
        problem, totals = self.run.setup.problem, self.records.by_type
        if not problem.population:
            return None
        arms = problem.type_counts(self.run.arms)
        means = totals / (np.where(arms > 0, arms, np.nan) * self.steps_averaged)
        errors = means.std(axis=0, ddof=1) / math.sqrt(len(means)) if len(means) > 1 else np.nan * means[0]
        return means.mean(axis=0), errors

    @cached_property
    def drift(self) -> Estimate | None:
        """The reward of the first quarter of the measured steps less that of the rest."""
        if len(self.run.windows) < 2 or len(self.means) < _FEWEST_FOR_DRIFT:
            return None
        change = self._windows[:, 0] - self._windows[:, 1]
        return estimate(change[:, 0], self._martingales(self._usable, change), 4 * self.unseen)

    @property
    def drifts(self) -> bool:
        """Whether the drift is too large for chance."""
        return self.drift is not None and self.drift.differs_from_zero(DRIFT_LEVEL)

    @cached_property
    def short_window_means(self) -> np.ndarray:
        """[R or fewer, W, F], per arm and step."""
        totals = self.records.short_windows if len(self.records.short_windows) else self.records.features
        return totals / (self.run.arms * np.concatenate(self.run.short_windows)[:, None].astype(float))

    def memory_score(self, relaxation_time: float) -> float:
        """By how many standard errors the replications remember more than a system of that relaxation time would."""
        run, means = self.run, self.short_window_means - self.short_window_means.mean(axis=0)
        if means.shape[1] < 2 or len(means) < memory.FEWEST_REPLICATIONS:
            return -math.inf
        rewards, controls = means[..., 0], self._martingales(self._informative, means)
        weights = regress(rewards.ravel(), controls.reshape(rewards.size, -1)).weights
        # Equal values would be ranked by their order, which is the same in every window.
        dither = 16 * self.resolution[0] * np.random.default_rng(0).normal(size=rewards.shape)
        # A replication is bound for ever by the closed classes that it starts in, and by how it shuffles its kinds.
        shuffles = run.setup.problem.types > 1 and not isinstance(run.setup.controller, CountRule)
        bound_for_ever = shuffles or run.setup.derived(has_closed_classes)
        windows = np.concatenate(run.short_windows).tolist()
        return max(
            memory.score(series + dither, windows, relaxation_time, offsets_allowed=bound_for_ever)
            for series in (rewards, rewards - controls @ weights)
        )

    @property
    def is_lopsided(self) -> bool:
        """Whether the replications are too skewed for their number, by Cochran's rule that R be over 25·skewness²."""
        residuals = self.rewards - self.controls @ self._regression.weights
        residuals = (residuals - residuals.mean()) / max(residuals.std(), 16 * self.resolution[0])
        return bool(25 * np.mean(residuals**3) ** 2 > len(residuals))

    @property
    def window_rewards(self) -> list[float]:
        """The mean reward in the first quarter of the measured steps, and in the rest."""
        return self._windows[..., 0].mean(axis=0).tolist()

    @cached_property
    def _windows(self) -> np.ndarray:
        return self.records.features / (self.run.arms * np.array(self.run.windows, float)[:, None])
