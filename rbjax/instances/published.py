"""Restless bandits from the literature."""

import numpy as np

from rbjax.errors import real_number, whole_number
from rbjax.problems.constructors import RestlessBandit
from rbjax.problems.validation import MAX_STATES

_LONGEST_BERNOULLI = 60  # It has horizon·(horizon + 1)/2 states.


def flappy_bird(k: int = 4, m: int = 21, p: float = 0.9, alpha: float | None = None) -> RestlessBandit:
    """Episodes of k hard or m easy pipes; an unwatched bird crashes at a hard pipe with probability p.

    From the blog post of Hong et al. on the ID policy. By default α = k/(k + m), which is just enough.

    Args:
        k: The pipes of a hard episode.
        m: The pipes of an easy one.
        p: The chance of a crash.
        alpha: α, the share of arms that may be active.

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.flappy_bird().states
        25
    """
    k = whole_number("k", k, 1, MAX_STATES - 1)
    m = whole_number("m", m, 1, MAX_STATES - k)
    transitions, rewards = flappy_arrays(k, m, [real_number("p", p, 0, 1), 0.0])
    return RestlessBandit(transitions, rewards, k / (k + m) if alpha is None else alpha, axes="sas", name="flappy-bird")


def flappy_arrays(hard: int, easy: int, crash_by_action: list[float]) -> tuple[np.ndarray, np.ndarray]:
    states, last_pipes = hard + easy, [hard - 1, hard + easy - 1]
    onward = np.eye(states, k=1)
    onward[last_pipes] = 0
    onward[np.ix_(last_pipes, [0, hard])] = 0.5
    crash = np.outer(np.arange(states) < hard, crash_by_action)
    transitions = (1 - crash)[..., None] * onward[:, None]
    transitions[..., 0] += crash
    return transitions, (1 - crash) * np.isin(np.arange(states), last_pipes)[:, None]


def three_state() -> RestlessBandit:
    """Index policies stay 7% short of the bound at every N (Gast, Gaujal and Yan, 2020).

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.three_state().states
        3
    """
    return RestlessBandit.from_matrices(
        passive=[
            [0.02232142, 0.10229283, 0.87538575],
            [0.03426605, 0.17175704, 0.79397691],
            [0.52324756, 0.45523298, 0.02151947],
        ],
        active=[
            [0.14874601, 0.30435809, 0.54689589],
            [0.56845754, 0.41117331, 0.02036915],
            [0.25265570, 0.27310439, 0.47423990],
        ],
        passive_rewards=[0, 0, 0],
        active_rewards=[0.37401552, 0.11740814, 0.07866135],
        budget_fraction=0.4,
        constraint="exactly",
        name="three-state",
    )


def conveyor_belt() -> RestlessBandit:
    """One action moves an arm on and the other back; the LP index stalls (Hong et al., arXiv 2402.05689).

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.conveyor_belt().states
        8
    """
    transitions, rewards = np.zeros((8, 2, 8)), np.zeros((8, 2))
    for state in range(8):
        right, back = int(state < 4), 1.0 if state < 2 else 0.5 - 0.01 * state
        transitions[state, right, (state + 1) % 8] = 0.1
        transitions[state, 1 - right, max(state - 1, 0)] = back
        transitions[state, :, state] += 1 - transitions[state].sum(axis=1)
    rewards[0, 1], rewards[7, 0] = 1 / 300, 0.1
    return RestlessBandit(transitions, rewards, 0.5, "exactly", name="conveyor-belt")


def no_sync_8() -> RestlessBandit:
    """A wrong action resets the arm, so FTVA's twins fail to meet (Hong et al., arXiv 2402.05689).

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.no_sync_8().states
        8
    """
    return _no_sync([1, 1, 1, 1, 1, 1, 0, 1], first_paid=4, fork=6, budget_fraction=0.6)


def no_sync_12() -> RestlessBandit:
    """A longer relative of no-sync-8 (Hong et al., arXiv 2402.05689).

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.no_sync_12().states
        12
    """
    return _no_sync([1, 0, 1, 0, 1, 1, 1, 1, 1, 0, 0, 0], first_paid=5, fork=9, budget_fraction=0.5)


def _no_sync(right_actions: list[int], first_paid: int, fork: int, budget_fraction: float) -> RestlessBandit:
    states = len(right_actions)
    transitions, rewards = np.zeros((states, 2, states)), np.zeros((states, 2))
    for state, right in enumerate(right_actions):
        targets = [first_paid, fork + 1] if state == fork else [state + 1 if state + 1 < states else fork]
        transitions[state, right, targets] = 1 / len(targets)
        transitions[state, 1 - right, 0] = 1
        rewards[state, right] = state >= first_paid
    return RestlessBandit(transitions, rewards, budget_fraction, "exactly", name=f"no-sync-{states}")


def bernoulli_bandit(horizon: int = 15, alpha: float = 1 / 3) -> RestlessBandit:
    """Arms with unknown chances of a win, from Beta(1, 1); a pull earns the posterior mean (Zhang and Frazier, 2021).

    An arm that has had n pulls and w wins is in state n(n + 1)/2 + w. All start in state 0.

    Args:
        horizon: The number of steps, which also sets the number of states.
        alpha: α, the share of arms that are pulled at each step.

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.bernoulli_bandit(horizon=3).states
        6
    """
    horizon = whole_number("horizon", horizon, 1, _LONGEST_BERNOULLI)
    pulls, wins = np.tril_indices(horizon)
    states, mean = np.arange(len(pulls)), (wins + 1) / (pulls + 2)
    transitions = np.zeros((len(states), 2, len(states)))
    transitions[states, 0, states] = 1
    # An arm reaches the deepest states only at the last step, so where it goes from there does not matter.
    deepest = pulls == horizon - 1
    transitions[states, 1, np.where(deepest, states, states + pulls + 1)] += 1 - mean
    transitions[states, 1, np.where(deepest, states, states + pulls + 2)] += mean
    rewards = np.stack([0 * mean, mean], axis=1)
    return RestlessBandit(
        transitions, rewards, alpha, "exactly", axes="sas", horizon=horizon, start=0, name="bernoulli-bandit"
    ).built_for_its_horizon()


def circulant(discount: float = 0.5, alpha: float = 0.5) -> RestlessBandit:
    """Four states on a ring, where Whittle's policy is not asymptotically optimal (Zhang and Frazier, 2022).

    The rewards are −1, 0, 0 and 1. With probability ½ an active arm moves one state up, and a passive one down.

    Args:
        discount: Step t counts discountᵗ times.
        alpha: α, the share of arms that are active at each step.

    Returns:
        The restless bandit.

    Example:
        >>> round(18 * rbjax.relax(rbjax.instances.circulant()).upper_bound, 6)
        1.0
    """
    still, rewards = np.eye(4), np.array([-1.0, 0, 0, 1])
    return RestlessBandit.from_matrices(
        passive=(still + np.roll(still, -1, axis=1)) / 2,
        active=(still + np.roll(still, 1, axis=1)) / 2,
        passive_rewards=rewards,
        active_rewards=rewards,
        budget_fraction=alpha,
        constraint="exactly",
        discount=discount,
        start=[1 / 6, 1 / 3, 1 / 2, 0],
        name="circulant",
    )
