"""Grants the arms' wishes in an order of need, until the budgets run out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rbjax.policies.counting import rounding
from rbjax.problems.model import Problem
from rbjax.relaxation.bellman import expected
from rbjax.relaxation.solution import values_at_prices
from rbjax.relaxation.unvisited import lowers_gain

_FOR_EVER = 1e9  # What a worse closed class counts for, against all that passes.


def worth(problem: Problem) -> np.ndarray:
    """[M, S, A]: what each action earns in the long run, if the budgets' prices are paid only at later steps."""
    gains, values = values_at_prices(problem)
    for_ever = _FOR_EVER * (problem.reward_size + np.ptp(values)) * lowers_gain(problem, gains)
    return problem.r + expected(problem.P, values) - for_ever


def needs(problem: Problem) -> np.ndarray:
    """[M, S, A]: what an arm loses if it is refused that action."""
    return (own := worth(problem)) - own @ _instead(problem.actions, problem.unit_cost).T


def served(
    wishes: jax.Array, order: Any, costs: Any, limits: jax.Array, *, unit_cost: bool, whole: bool = True
) -> jax.Array:
    """[..., A, A]: how many of the `wishes` [..., A] end in each action. They have the `costs` [..., A, L].

    `order` lists their flat positions. Unless the arms are to stay `whole`, a part of one can be served.
    """
    asked, actions = wishes.ravel(), wishes.shape[-1]
    in_turn = rounding.granted(asked[order], jnp.reshape(costs, (len(asked), -1))[order], limits, whole=whole)
    given = jnp.zeros_like(asked).at[order].set(in_turn).reshape(*wishes.shape, 1)
    return given * np.eye(actions) + (wishes[..., None] - given) * _instead(actions, unit_cost)


def _instead(actions: int, unit_cost: bool) -> np.ndarray:
    """[A, A]: for each action, the one that an arm takes if it is refused."""
    one = np.eye(actions)
    return one[::-1] if unit_cost else np.broadcast_to(one[0], one.shape)
