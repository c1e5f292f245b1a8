"""Small restless bandits from applications. The numbers are illustrative, not fitted to data."""

import numpy as np

from rbjax.errors import real_number, whole_number
from rbjax.problems.constructors import RestlessBandit
from rbjax.problems.validation import MAX_STATES


def age_of_information(max_age: int = 30, p: float = 0.7, alpha: float = 0.2) -> RestlessBandit:
    """A source costs its age each step; serving it resets the age to 1 with probability p.

    State s is age s + 1, and the age stops at `max_age`.

    Args:
        max_age: The number of states.
        p: The chance that serving works.
        alpha: α, the share of arms that may be active.

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.age_of_information().states
        30
    """
    size, p = whole_number("max_age", max_age, 1, MAX_STATES), real_number("p", p, 0, 1)
    older, cost = _advance(size), -np.arange(1.0, size + 1)
    return _bandit("age-of-information", older, (1 - p) * older + p * _reset(size), cost, cost, alpha)


def gilbert_elliott(
    stay_good: float = 0.8, become_good: float = 0.2, memory: int = 12, alpha: float = 0.3
) -> RestlessBandit:
    """A two-state channel, seen only when used; using a good channel earns 1.

    State t means "seen bad t + 1 steps ago" and state `memory` + t "seen good t + 1 steps ago".
    The belief stops changing after `memory` steps.

    Args:
        stay_good: The chance that a good channel is good at the next step.
        become_good: The same for a bad one.
        memory: How many steps a sighting is remembered.
        alpha: α, the share of arms that may be active.

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.gilbert_elliott().states
        24
    """
    good, recover = real_number("stay_good", stay_good, 0, 1), real_number("become_good", become_good, 0, 1)
    memory = whole_number("memory", memory, 1, MAX_STATES // 2)
    # With no matrix product, whose last digits would depend on the machine.
    by_age = [np.array([recover, good])]
    for _ in range(memory - 1):
        by_age.append(np.minimum(by_age[-1] * good + (1 - by_age[-1]) * recover, 1))
    belief = np.transpose(by_age).ravel()
    seen = np.zeros((2 * memory, 2 * memory))
    seen[:, 0], seen[:, memory] = 1 - belief, belief
    return _bandit("gilbert-elliott", np.kron(np.eye(2), _advance(memory)), seen, 0 * belief, belief, alpha)


def machine_maintenance(
    levels: int = 8, wear: float = 0.2, repair_cost: float = 0.5, alpha: float = 0.05
) -> RestlessBandit:
    """Output falls from 1 to 0 as a machine wears; a repair takes a step, has a cost and renews it.

    Args:
        levels: The number of states.
        wear: The chance of wearing by one level in a step.
        repair_cost: What a repair costs.
        alpha: α, the share of arms that may be active.

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.machine_maintenance().states
        8
    """
    levels, wear = whole_number("levels", levels, 2, MAX_STATES), real_number("wear", wear, 0, 1)
    running = (1 - wear) * np.eye(levels) + wear * _advance(levels)
    cost = np.full(levels, -real_number("repair_cost", repair_cost, 0, 1e9))
    return _bandit("machine-maintenance", running, _reset(levels), np.linspace(1, 0, levels), cost, alpha)


def adherence(lapse: float = 0.2, resume: float = 0.1, effect: float = 0.5, alpha: float = 0.2) -> RestlessBandit:
    """A patient adheres (state 1, reward 1) or not; a call brings adherence with probability `effect`.

    Args:
        lapse: The chance that a patient stops adhering.
        resume: The chance that one starts again unaided.
        effect: The chance that a call works.
        alpha: α, the share of arms that may be active.

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.adherence().states
        2
    """
    lapse, resume = real_number("lapse", lapse, 0, 1), real_number("resume", resume, 0, 1)
    effect = real_number("effect", effect, 0, 1)
    alone, adhering = np.array([[1 - resume, resume], [lapse, 1 - lapse]]), np.array([0.0, 1.0])
    return _bandit("adherence", alone, (1 - effect) * alone + effect * adhering, adhering, adhering, alpha)


def content_moderation(
    reaches: int = 4, spread: float = 0.3, expire: float = 0.1, alpha: float = 0.1
) -> RestlessBandit:
    """A post does harm of risk × reach each step; a review removes it, and a new post takes its place.

    State `reaches` × i + j has risk (0.02, 0.2, 0.8)[i] and reach 2ʲ. New posts have reach 1 and those
    risks in shares 0.7, 0.2, 0.1. An unreviewed post expires, or else doubles its reach with
    probability `spread`.

    Args:
        reaches: The number of levels of reach.
        spread: The chance that a post doubles its reach.
        expire: The chance that it expires.
        alpha: α, the share of arms that may be active.

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.content_moderation().states
        12
    """
    reaches = whole_number("reaches", reaches, 1, 30)
    spread, expire = real_number("spread", spread, 0, 1), real_number("expire", expire, 0, 1)
    new_post = np.kron(np.tile([0.7, 0.2, 0.1], (3, 1)), _reset(reaches))
    growth = np.kron(np.eye(3), (1 - spread) * np.eye(reaches) + spread * _advance(reaches))
    harm = np.kron([0.02, 0.2, 0.8], 2.0 ** np.arange(reaches))
    left_up = (1 - expire) * growth + expire * new_post
    return _bandit("content-moderation", left_up, new_post, -harm, 0 * harm, alpha)


def _advance(size: int) -> np.ndarray:
    return np.eye(size)[np.minimum(np.arange(size) + 1, size - 1)]


def _reset(size: int) -> np.ndarray:
    return np.eye(size)[np.zeros(size, int)]


def _bandit(
    name: str, passive: np.ndarray, active: np.ndarray, rest: np.ndarray, work: np.ndarray, alpha: float
) -> RestlessBandit:
    return RestlessBandit(np.stack([passive, active], 1), np.stack([rest, work], 1), alpha, axes="sas", name=name)
