"""Restless bandits from the literature."""

import numpy as np

from rbjax.errors import real_number, whole_number
from rbjax.problems.model import RestlessBandit
from rbjax.problems.validation import MAX_STATES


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
