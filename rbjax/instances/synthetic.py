"""Seeded random problems, and a weakly coupled Flappy Bird."""

import numpy as np

from rbjax.errors import InputError, real_number, seed_number, whole_number
from rbjax.instances.published import flappy_arrays
from rbjax.problems.constructors import RestlessBandit, WeaklyCoupledMDP
from rbjax.problems.validation import MAX_ENTRIES, MAX_STATES, MAX_TYPES


def dirichlet(
    states: int = 10, seed: int = 0, concentration: float = 1.0, alpha: float = 0.4, constraint: str = "at_most"
) -> RestlessBandit:
    """Random Dirichlet transition rows (nearly sparse at a low concentration) and uniform rewards.

    Args:
        states: S.
        seed: Picks the instance.
        concentration: Of the Dirichlet distribution.
        alpha: α, the share of arms that may be active.
        constraint: `at_most` or `exactly`.

    Returns:
        The restless bandit.

    Example:
        >>> rbjax.instances.dirichlet().states
        10
    """
    transitions, rewards, _ = _random_arms(1, states, 2, 1, seed, concentration)
    return RestlessBandit(transitions[0], rewards[0], alpha, constraint, axes="sas", name="dirichlet")


def typed(
    types: int = 5, states: int = 10, actions: int = 4, budgets: int = 4, budget: float = 0.2, seed: int = 0
) -> WeaklyCoupledMDP:
    """A random weakly coupled MDP with a few kinds of arm in equal shares.

    Args:
        types: M.
        states: S.
        actions: A.
        budgets: K.
        budget: Each budget per arm. Costs are uniform on [0, 1].
        seed: Picks the instance.

    Returns:
        The weakly coupled MDP.

    Example:
        >>> rbjax.instances.typed().states
        10
    """
    return _random_coupled("typed", "types", types, states, actions, budgets, budget, seed)


def heterogeneous(
    arms: int = 1000, states: int = 10, actions: int = 4, budgets: int = 4, budget: float = 0.2, seed: int = 0
) -> WeaklyCoupledMDP:
    """A random weakly coupled MDP in which every arm differs.

    Args:
        arms: How many individuals it lists.
        states: S.
        actions: A.
        budgets: K.
        budget: Each budget per arm. Costs are uniform on [0, 1].
        seed: Picks the instance.

    Returns:
        The weakly coupled MDP.

    Example:
        >>> rbjax.instances.heterogeneous(arms=5).states
        10
    """
    return _random_coupled("heterogeneous", "individuals", arms, states, actions, budgets, budget, seed)


def flappy_focus(k: int = 4, m: int = 21, eyes: float = 0.15, hands: float = 0.06) -> WeaklyCoupledMDP:
    """Flappy Bird in which a player ignores, glances at, watches or steers a bird, using eyes and hands.

    Args:
        k: The pipes of a hard episode.
        m: The pipes of an easy one.
        eyes: The first budget per arm.
        hands: The second.

    Returns:
        The weakly coupled MDP.

    Example:
        >>> rbjax.instances.flappy_focus().states
        25
    """
    k = whole_number("k", k, 1, MAX_STATES - 1)
    transitions, rewards = flappy_arrays(k, whole_number("m", m, 1, MAX_STATES - k), [0.9, 0.3, 0.1, 0.0])
    effort = np.array([[0, 0.5, 1, 0.5], [0, 0, 0, 1]])
    costs = np.broadcast_to(effort[:, None], (2, *rewards.shape))
    budgets = [real_number(name, value, 0, 1) for name, value in (("eyes", eyes), ("hands", hands))]
    return WeaklyCoupledMDP(transitions, rewards, costs, budgets, axes="sas", name="flappy-focus")


def _random_coupled(
    name: str, population: str, types: int, states: int, actions: int, budgets: int, budget: float, seed: int
) -> WeaklyCoupledMDP:
    transitions, rewards, costs = _random_arms(types, states, actions, budgets, seed, 1.0)
    rewards[..., 0] = costs[..., 0] = 0
    limits = np.full(len(costs), real_number("budget", budget, 0, 1))
    return WeaklyCoupledMDP(transitions, rewards, costs, limits, population=population, axes="sas", name=name)


def _random_arms(
    types: int, states: int, actions: int, budgets: int, seed: int, concentration: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = (
        whole_number("The number of kinds of arm", types, 1, MAX_TYPES),
        whole_number("states", states, 1, MAX_STATES),
        whole_number("actions", actions, 2, 100),
    )
    budgets = whole_number("budgets", budgets, 1, 100)
    if (entries := int(np.prod(shape)) * max(shape[1], budgets)) > MAX_ENTRIES:
        raise InputError(f"That problem has {entries:,} entries, and the limit is {MAX_ENTRIES:,}.")
    weights = np.full(shape[1], real_number("concentration", concentration, 1e-3, 1e6))
    # One stream per array, with the arms outermost, so that more arms extend the same list.
    moves, pays, spends = np.random.default_rng(seed_number(seed)).spawn(3)
    costs = spends.random((*shape, budgets))
    return moves.dirichlet(weights, shape), pays.random(shape), np.moveaxis(costs, -1, 0)
