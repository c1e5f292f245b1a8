"""Control variates with known means, for the hybrid engine.

While the arms of a bulk are stationary and never refused, its requests Q are exactly Binomial(n, p) at every step. So Q
and its *hinges* (Q − knot)₊ have known means. What the tail loses is nearly a function of Q, so they take most of its
variance away.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from rbjax.engines.setup import Setup
from rbjax.relaxation.chains import under

# In standard deviations, the most useful first: with few replications, only the first controls are used.
_KNOTS = (0, 0.75, -0.75, 1.5, -1.5)
_STATIONARY = 1e-12


class Hinges(NamedTuple):
    """Whole-number `knots`, and the `means` of their hinges. The first knot is 0, so its hinge is Q itself."""

    knots: np.ndarray
    means: np.ndarray

    def sums(self, requests: np.ndarray) -> np.ndarray:
        """[lanes, knots]: the totals over the steps of `requests` [steps, lanes]."""
        return np.maximum(requests[..., None] - self.knots, 0).sum(axis=0, dtype=np.int64)


_NONE = Hinges(np.zeros(0, np.int64), np.zeros(0))


def hinges_for(setup: Setup, bulk: int) -> Hinges:
    """For a bulk of so many arms. There are none unless the start is stationary under the single-arm policy."""
    if setup.problem.is_timed:
        return _NONE
    policy, law = setup.single_arm_policy, setup.start.distribution[0]
    chance = min(float(law @ policy[0, :, 1]), 1.0)
    spread = np.sqrt(bulk * chance * (1 - chance))
    if not spread or np.abs(law @ under(policy, setup.problem.P)[0] - law).sum() > _STATIONARY:
        return _NONE
    knots = np.clip(np.round(bulk * chance + spread * np.array(_KNOTS)), 0, bulk - 1)
    above, further = (special.betainc(knots + more, bulk - knots - more + 1, chance) for more in (1, 2))
    # De Moivre's formula for the mean excess, which does not cancel.
    next_mass = above - np.where(knots + 1 < bulk, further, 0)
    means = (bulk * chance - knots) * above + (knots + 1) * (1 - chance) * next_mass
    return Hinges(np.r_[0, knots].astype(np.int64), np.r_[bulk * chance, means])
