"""Average-reward policy iteration for a batch of arms (Puterman, *Markov Decision Processes*, 9.2)."""

import numpy as np

from rbjax.problems.magnitudes import TIER_RATIO, ordinary_size
from rbjax.relaxation.chains import Factored

_TOLERANCE, _GAIN_TOLERANCE = 1e-13, 1e-11


class PolicyIteration:
    """Solves the same arms for one reward after another, starting each time from the last policy."""

    def __init__(self, transitions: np.ndarray, actions: np.ndarray) -> None:
        self.transitions, self.actions = transitions, actions.copy()
        self.factored = Factored.of(self.chosen(transitions))

    def chosen(self, values: np.ndarray, arms: np.ndarray | None = None) -> np.ndarray:
        """`values` [M, S, A, ...] at the current policy's actions."""
        arms = np.arange(len(values)) if arms is None else arms
        return values[arms[:, None], np.arange(values.shape[1]), self.actions[arms]]

    def solve(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The optimal gain and relative values, each [M, S], for `rewards` [M, S, A]."""
        count, states, _ = rewards.shape
        gains, values = np.empty((2, count, states))
        arms, ordinary = np.arange(count), float(ordinary_size(rewards))
        # Improvement can take one pass per state. Past that, only rounding is being chased.
        for _ in range(2 * states + 50):
            part = slice(None) if len(arms) == count else arms
            factored, transitions = self.factored[part], self.transitions[part]
            gain, value = factored.solve(self.chosen(rewards, arms)[..., None])
            gains[part], values[part] = gain[..., 0], value[..., 0]
            score = rewards[part] + expected(transitions, values[part])
            if not factored.unichain.all():
                reach = expected(transitions, gains[part])
                highest = reach.max(axis=-1)
                slack = _GAIN_TOLERANCE * _noise_scale(gains[part], highest, ordinary)
                score[reach < (highest - slack)[..., None]] = -np.inf
            best = score.argmax(axis=-1)
            top, held = (np.take_along_axis(score, a[..., None], -1)[..., 0] for a in (best, self.actions[part]))
            better = top - held > _TOLERANCE * (np.abs(top) + _noise_scale(values[part], top, ordinary))
            # A rise in gain must come before any rise in value, or the iteration can cycle.
            stranded = np.isinf(held)
            better &= stranded | ~stranded.any(axis=1, keepdims=True)
            self.actions[part] = np.where(better, best, self.actions[part])
            arms = arms[better.any(axis=1)]
            if not len(arms):
                break
            changed = Factored.of(self.chosen(self.transitions, arms), iterate=count == 1)
            if len(arms) == count:
                self.factored = changed
            else:
                self.factored[arms] = changed
        return gains, values


def _noise_scale(solution: np.ndarray, local: np.ndarray, ordinary: float) -> np.ndarray:
    """[M, S]: the size of the numbers whose rounding reaches each state. A penalty elsewhere does not reach it."""
    return np.minimum(np.abs(solution).max(axis=1, keepdims=True), TIER_RATIO * (np.abs(local) + ordinary))


def expected(transitions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[M, S, A]: the mean of `values` [M, S] at the next state."""
    count, states, actions, _ = transitions.shape
    return (transitions.reshape(count, -1, states) @ values[..., None]).reshape(count, states, actions)
