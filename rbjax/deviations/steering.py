"""The local control of the long run, its unstable modes, and the pushes that can hold them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from rbjax.deviations import pushing
from rbjax.deviations.model import DEGENERATE, NONE, UNSTABLE, long_run_stage, moves_of
from rbjax.problems.model import Problem
from rbjax.relaxation import fluid
from rbjax.relaxation.local_control import misses

_NEUTRAL = 1 + 1e-6  # A mode that does not grow can be left to wander so far that it costs nothing.
_NO_EFFECT, _LEAST_NOISE = 1e-9, 1e-14


class Pushes(NamedTuple):
    """A unit of each makes the `changes` [J, C·A] and has its `losses` [J].

    One `is_limited` if it needs arms in a state that the LP never visits, or needs another push to keep a budget.
    """

    changes: np.ndarray
    losses: np.ndarray
    is_limited: np.ndarray


class Holding(NamedTuple):
    """How best to hold the modes Z·`modes` [C, k]: the `table` says how much to use of each of the `pushes`."""

    modes: np.ndarray
    pushes: Pushes
    table: pushing.Table


class Steering:
    """With no pushes, a deviation Z goes to Z·`dynamics` [C, C] and the noise."""

    def __init__(self, problem: Problem) -> None:
        self.stage, self.moves = long_run_stage(problem), moves_of(problem)
        own_kind = np.kron(np.eye(problem.types), np.ones((problem.states, problem.r[0].size))) * self.stage.y.ravel()
        # A kind's deviations add up to zero, so taking its mean out changes only an eigenvalue of 1 into 0.
        centred = self.stage.following() - own_kind / np.maximum(own_kind.sum(axis=1, keepdims=True), 1e-300)
        self.response = self.stage.balanced(centred)
        self.dynamics = self.response @ self.moves

    @classmethod
    def of(cls, problem: Problem) -> "Steering":
        """That of a problem in the long run, worked out once."""
        return problem.solutions.get((problem.fingerprint, "steering"), lambda: cls(problem))

    @cached_property
    def growth(self) -> np.ndarray:
        """By what factor each unstable mode grows in a step, the fastest first. A complex pair counts twice."""
        sizes = np.sort(np.abs(np.linalg.eigvals(self.dynamics)))[::-1]
        return sizes[sizes > _NEUTRAL]

    @cached_property
    def case(self) -> str:
        """Which of the three cases holds."""
        if misses(self.response[self.stage.is_visited] @ self.stage.costs.T, self.stage.costs).any():
            return DEGENERATE
        return UNSTABLE if len(self.growth) else NONE

    @property
    def can_lose_arms(self) -> bool:
        """Whether a budget can force on an arm an action that leads to a worse closed class."""
        problem, is_allowed = self.stage.problem, np.isfinite(self.stage.losses)
        is_barred = fluid.possible(problem).reshape(is_allowed.shape) & ~is_allowed & is_allowed.any(axis=1)[:, None]
        can_bind = (problem.c.max(axis=(1, 2, 3)) > problem.budgets_per_arm).any()
        return bool(can_bind and is_barred[:, : 1 + problem.spends_exactly].any())

    def settling(self) -> np.ndarray:
        """[C, C]: the projection that drops a deviation's unstable modes."""
        right, left = _modes(self.dynamics, _NEUTRAL), _modes(self.dynamics.T, _NEUTRAL).T
        return np.eye(len(right)) - right @ np.linalg.solve(left @ right, left)

    @cached_property
    def holding(self) -> Holding | None:
        """By pushes that are always at hand. None if no mode is unstable, or too many are."""
        if self.case != UNSTABLE or len(self.growth) > pushing.MAX_MODES:
            return None
        pushes = self._pushes()
        return self._held(_modes(self.dynamics, _NEUTRAL), _chosen(pushes, ~pushes.is_limited))

    @cached_property
    def relaxed_holding(self) -> Holding | None:
        """By all pushes, and of only the fastest modes if there are too many. No policy does better."""
        most = pushing.MAX_MODES
        floor = _NEUTRAL if len(self.growth) <= most else self.growth[most] * _NEUTRAL
        modes, pushes = _modes(self.dynamics, floor), self._pushes()
        if self.holding and not self._worth_using(modes, pushes).is_limited.any():
            return self.holding
        return self._held(modes, pushes) if modes.size else None

    def _pushes(self) -> Pushes:
        """Limited ones come first, so that they are the ones dropped among equals."""
        stage = self.stage
        state, action = np.nonzero(np.isfinite(stage.losses) & ~stage.is_free & (stage.policy < 1))
        swaps = -stage.following()[state].toarray()
        swaps[np.arange(len(state)), state * stage.y.shape[1] + action] += 1
        prices, idle = stage.prices[stage.tight], stage.shifts.idle
        savings = np.eye(len(prices))[np.isfinite(prices)]
        changes = np.vstack([stage.balanced(swaps), -savings @ stage.shifts.spending, idle, -idle])
        losses = np.r_[stage.losses[state, action], prices[np.isfinite(prices)], np.zeros(2 * len(idle))]
        missed = changes @ stage.costs.T + np.pad(savings, [(len(state), 2 * len(idle)), (0, 0)])
        is_limited = misses(missed, stage.costs)
        is_limited[: len(state)] |= ~stage.is_visited[state]
        return _chosen(Pushes(changes, losses, is_limited), np.argsort(~is_limited, kind="stable"))

    def _worth_using(self, modes: np.ndarray, pushes: Pushes) -> Pushes:
        """Without those whose effect on the modes can be had from the others for no more."""
        effects = pushes.changes @ self.moves @ modes
        sizes = np.linalg.norm(effects, axis=1)
        kept = sizes > _NO_EFFECT * np.abs(pushes.changes).max(axis=1, initial=0)
        rates = pushes.losses / np.where(kept, sizes, 1)
        for push in np.flatnonzero(kept):
            kept[push] = False
            wanted = np.r_[effects[push] / sizes[push], 1]
            others = np.column_stack([effects[kept] / sizes[kept, None], rates[kept] / max(rates[push], 1e-100)])
            others /= np.linalg.norm(others, axis=1, keepdims=True)
            kept[push] = optimize.nnls(np.vstack([others, np.eye(len(wanted))[-1]]).T, wanted)[1] > _NO_EFFECT
        return _chosen(pushes, kept)

    def _held(self, modes: np.ndarray, pushes: Pushes) -> Holding | None:
        if not len((pushes := self._worth_using(modes, pushes)).losses):
            return None
        noise = modes.T @ self.stage.noise(self.moves) @ modes + _LEAST_NOISE * np.eye(modes.shape[1])
        system = pushing.System(
            modes.T @ self.dynamics @ modes, noise, pushes.changes @ self.moves @ modes, pushes.losses
        )
        return Holding(modes, pushes, pushing.solve(system))


def _chosen(pushes: Pushes, which: np.ndarray) -> Pushes:
    return Pushes(*(each[which] for each in pushes))


def _modes(dynamics: np.ndarray, floor: float) -> np.ndarray:
    """[C, k]: orthonormal columns Q with `dynamics`·Q = Q·Λ, for the eigenvalues that are larger than `floor`."""
    _, basis, count = linalg.schur(dynamics, sort=lambda real, imaginary: np.hypot(real, imaginary) > floor)
    return basis[:, :count]
