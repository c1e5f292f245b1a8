"""Control variates with known means, for the hybrid engine.

While the arms of a bulk are stationary and never refused, they are independent, so the law of what they spend is known
at every step. What the tail loses is nearly a function of that, so such functions take most of its variance away.

Each control here maps the spending [steps, R, L] to values [steps, R, any] of mean zero, the most useful first: with
few replications, only the first controls are used.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from rbjax.engines.hybrid.bulk import Bulk
from rbjax.engines.hybrid.sizes import frequencies

Controls = Callable[[np.ndarray], np.ndarray]

_KNOTS = (0, 0.75, -0.75, 1.5, -1.5)  # In standard deviations.


def controls_of(bulk: Bulk) -> Controls | None:
    """For a bulk that has not yet moved. There are none unless its arms drew a start that is stationary."""
    setup, problem = bulk.setup, bulk.setup.problem
    y = setup.derived(frequencies)
    if len(y) > 1 or setup.start.is_dealt:
        return None
    if problem.unit_cost and problem.types == 1:
        return _hinges(int(bulk.held[0]), min(float(y[..., 1].sum()), 1.0))
    dearest = np.argsort(-np.abs(setup.guide.prices.ravel()), kind="stable")
    by_kind = bulk.by_state().reshape(bulk.count, problem.types, -1).sum(axis=-1)
    return _moments(by_kind, y[0].reshape(problem.types, -1), bulk.budgets.costs, dearest)


def _hinges(arms: int, chance: float) -> Controls | None:
    """The requests Q are Binomial(`arms`, `chance`). These are Q and its *hinges* (Q − knot)₊, less their means."""
    if not (spread := np.sqrt(arms * chance * (1 - chance))):
        return None
    knots = np.clip(np.round(arms * chance + spread * np.array(_KNOTS)), 0, arms - 1)
    above, further = (special.betainc(knots + more, arms - knots - more + 1, chance) for more in (1, 2))
    # De Moivre's formula for the mean excess, which does not cancel.
    next_mass = above - np.where(knots + 1 < arms, further, 0)
    means = (arms * chance - knots) * above + (knots + 1) * (1 - chance) * next_mass
    knots, means = np.r_[0, knots], np.r_[arms * chance, means]
    return lambda spent: np.maximum(spent[..., :1] - knots, 0) - means


def _moments(by_kind: np.ndarray, y: np.ndarray, costs: np.ndarray, budgets: np.ndarray) -> Controls:
    """z and z² − 1, with z the standardised spending on each of these `budgets`, given the arms `by_kind` [R, M]."""
    costs = costs[:, budgets].reshape(*y.shape, -1).astype(float)
    means = np.einsum("mg,mgk->mk", y, costs)
    variances = np.einsum("mg,mgk->mk", y, (costs - means[:, None]) ** 2)
    mean, variance = ((by_kind[..., None] * each).sum(axis=1) for each in (means, variances))
    # Where the spending is certain, what is left of its variance is rounding.
    varies = variance > 1e-6 * costs.max(axis=(0, 1)) ** 2
    size = np.sqrt(by_kind[0].sum())  # As large as the noise in a total over the arms.
    scale = varies / np.sqrt(np.where(varies, variance, 1))

    def controls(spent: np.ndarray) -> np.ndarray:
        z = (spent[..., budgets] - mean) * scale
        return size * np.stack([z, z**2 - varies], axis=-1).reshape(*z.shape[:2], -1)

    return controls
