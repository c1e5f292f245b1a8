"""Turns the records of a run into estimates."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rbjax.engines.jobs import Records, Run
from rbjax.engines.setup import has_closed_classes
from rbjax.engines.tallies import from_step
from rbjax.estimation import memory, rare_events
from rbjax.estimation.estimates import RARE_EVENT_LEVEL, Estimate, Regression, estimate, regress

DRIFT_LEVEL = 5e-4
_FEWEST_FOR_DRIFT = 8
_ENOUGH_FOR_MEMORY = 256  # Replications, if they have all eight windows.
_ROUNDING, _ROUNDING_IN_TIERS = 1e-13, 2.0**-31


class Means(NamedTuple):
    """Each replication's `means` [R, 1 + K], and the `resolution` [1 + K]: what rounding alone can do to one."""

    means: np.ndarray
    resolution: np.ndarray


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
    def total_weight(self) -> float:
        """What a payoff of 1 at every step comes to in the `payoffs`."""
        return 1.0

    def _means(self, name: str) -> np.ndarray:
        """[R, any]: a record that is kept by window, over all the steps."""
        return self.records[name].sum(axis=1) / (self.run.arms * self.run.steps_averaged)

    def _resolved(self, means: np.ndarray, units: np.ndarray) -> Means:
        """With what the `units` [T, 1 + K] and adding up can lose."""
        rounding = _ROUNDING_IN_TIERS if self.run.setup.payoff_tables.has_outsized else _ROUNDING
        weights = from_step(np.array(self.run.weights), 0, len(units))
        return Means(means, weights @ units + rounding * np.abs(means).max(axis=0))

    @cached_property
    def payoffs(self) -> Means:
        """The reward, and then the costs."""
        return self._resolved(self._means("payoffs"), self.run.setup.payoff_tables.ordinary_units()[0])

    @cached_property
    def martingales(self) -> Means:
        """A term of mean zero for each payoff."""
        return self._resolved(self._means("martingales"), self.run.setup.payoff_tables.ordinary_units()[1])

    @property
    def rewards(self) -> np.ndarray:
        """[R]: each replication's plain mean."""
        return self.payoffs.means[:, 0]

    @property
    def prices(self) -> np.ndarray:
        """[K]: the weights at which the costs' controls, with the reward's, leave only the LP's reduced costs."""
        return self.run.setup.relaxation.prices

    @cached_property
    def _mixes(self) -> np.ndarray:
        """[1 + K, 1 + K]: each row mixes the payoffs' controls into one: the reward's, all costs at their `prices`, and
        then each cost but the dearest. So two controls do most of the work, however many budgets there are.
        """
        reward, *costs = np.eye(1 + len(self.prices))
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
        mixes = list(zip(self._mixes, np.abs(self._mixes) @ self.martingales.resolution, strict=True))
        martingales = [_Control(self.martingales.means @ mix, rounding, mix) for mix, rounding in mixes]
        ends = [_Control(self._means("end_terms") @ mix, rounding) for mix, rounding in mixes if self.is_stationary]
        own = [_Control(each, _ROUNDING) for each in self._means("engine_controls").T]
        return [*martingales[:2], *own[:2], *ends[:2], *own[2:], *martingales[2:], *ends[2:]]

    @cached_property
    def _informative(self) -> list[_Control]:
        return [control for control in self._candidates if control.varies and not control.offset]

    @property
    def _usable(self) -> list[_Control]:
        return self._informative if self.control_variates else []

    def _mixed(self, controls: list[_Control], martingales: np.ndarray) -> np.ndarray:
        """[..., p]: those of the controls that are mixes of the `martingales` [..., 1 + K]."""
        mixes = [control.mix for control in controls if control.mix is not None]
        return martingales @ np.reshape(mixes, (-1, len(self._mixes))).T

    @cached_property
    def controls(self) -> np.ndarray:
        """[R, p]: the means of the controls that are in use, the most useful first."""
        return np.reshape([control.means for control in self._usable], (-1, len(self.rewards))).T

    @cached_property
    def _regression(self) -> Regression:
        return regress(self.rewards, self.controls)

    @cached_property
    def unseen(self) -> float:
        """The least standard error of `reward`, for rounding and for events too rare to have been seen."""
        fitted = zip(self._regression.weights, self._usable, strict=True)
        mixes = (weight * control.mix for weight, control in fitted if control.mix is not None)
        return self._unseen(sum(mixes, np.zeros(len(self._mixes))))

    @cached_property
    def plain_unseen(self) -> float:
        """The same for `plain_reward`."""
        return self._unseen(np.zeros(len(self._mixes)))

    def _unseen(self, weights: np.ndarray) -> float:
        rare = rare_events.allowance(self.run, len(self.rewards), weights)
        return float(max(rare, abs(self._candidates[0].offset), self.payoffs.resolution[0]))

    @property
    def rests_on_unseen(self) -> bool:
        """Whether the allowance for rare events makes most of the error bar."""
        return self.unseen > 2 * max(self._regression.estimate.se, self.payoffs.resolution[0])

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
        costs = self.payoffs.means[:, 1:].T / self.total_weight
        uses = [estimate(each) for each in costs]
        return [use if np.ptp(each) else replace(use, se=0 * use.se) for each, use in zip(costs, uses, strict=True)]

    def reward_by_type(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and its standard error, per arm of each kind. A kind with no arms has NaN."""
        if not (problem := self.run.setup.problem).population:
            return None
        arms, means = problem.type_counts(self.run.arms), self.rewards[:, None]
        if problem.types > 1:
            means = self.records["reward_by_type"] / (np.where(arms > 0, arms, np.nan) * self.run.steps_averaged)
        errors = means.std(axis=0, ddof=1) / math.sqrt(len(means)) if len(means) > 1 else np.nan * means[0]
        return means.mean(axis=0), errors

    @cached_property
    def drift(self) -> Estimate | None:
        """The reward of the first quarter of the measured steps less that of the rest."""
        if len(self.run.windows) < 2 or len(self.rewards) < _FEWEST_FOR_DRIFT:
            return None
        payoffs, martingales = (np.subtract(*self._early_and_late(name)) for name in ("payoffs", "martingales"))
        return estimate(payoffs[:, 0], self._mixed(self._usable, martingales), 4 * self.unseen)

    @property
    def drifts(self) -> bool:
        """Whether the drift is too large for chance."""
        return self.drift is not None and self.drift.differs_from_zero(DRIFT_LEVEL)

    def _by_window(self, name: str) -> np.ndarray:
        """[R or fewer, W, 1 + K], per arm and step."""
        totals = self.records[name][: _ENOUGH_FOR_MEMORY if len(self.run.windows) > 2 else None]
        return totals / (self.run.arms * np.array(self.run.windows, float)[:, None])

    @property
    def window_rewards(self) -> np.ndarray:
        """[R or fewer, W]: the mean reward in each window."""
        return self._by_window("payoffs")[..., 0]

    def memory_score(self, relaxation_time: float) -> float:
        """By how many standard errors the replications remember more than a system of that relaxation time would."""
        run, rewards, martingales = self.run, self.window_rewards, self._by_window("martingales")
        if len(run.windows) < 2 or len(rewards) < memory.FEWEST_REPLICATIONS:
            return -math.inf
        rewards = rewards - rewards.mean(axis=0)
        controls = self._mixed(self._informative, martingales - martingales.mean(axis=0))
        weights = regress(rewards.ravel(), controls.reshape(rewards.size, -1)).weights
        # Equal values would be ranked by their order, which is the same in every window.
        dither = 16 * self.payoffs.resolution[0] * np.random.default_rng(0).normal(size=rewards.shape)
        # A replication is bound for ever by the closed classes that it starts in, and by how it shuffles its kinds.
        shuffles = run.setup.problem.types > 1 and not run.setup.traits.count_rule
        bound_for_ever = shuffles or run.setup.derived(has_closed_classes)
        return max(
            memory.score(series + dither, run.windows, relaxation_time, offsets_allowed=bound_for_ever)
            for series in (rewards, rewards - controls @ weights)
        )

    @property
    def is_lopsided(self) -> bool:
        """Whether the replications are too skewed for their number, by Cochran's rule that R be over 25·skewness²."""
        residuals = self.rewards - self.controls @ self._regression.weights
        residuals = (residuals - residuals.mean()) / max(residuals.std(), 16 * self.payoffs.resolution[0])
        return bool(25 * np.mean(residuals**3) ** 2 > len(residuals))

    @property
    def early_and_late(self) -> list[float]:
        """The mean reward in the first quarter of the measured steps, and in the rest."""
        return [float(each[:, 0].mean()) for each in self._early_and_late("payoffs")]

    def _early_and_late(self, name: str) -> list[np.ndarray]:
        """[R, 1 + K] twice, per arm and step."""
        totals, windows, cut = self.records[name], self.run.windows, max(len(self.run.windows) // 4, 1)
        return [totals[:, part].sum(axis=1) / (self.run.arms * sum(windows[part])) for part in np.s_[:cut, cut:]]
