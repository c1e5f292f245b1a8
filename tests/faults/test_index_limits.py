"""Whittle indices of the average reward, where the limit of the discount is slow to show."""

from fractions import Fraction

import numpy as np
import pytest

import rbjax
from rbjax import indices
from rbjax.indices import chains


def belief_arm(passive, active, memory):
    """An arm that is seen only when active. A state is what was last seen, and how many steps ago."""
    belief = np.zeros((2, memory))
    belief[:, 0] = active
    for age in range(1, memory):
        belief[:, age] = passive[0] + belief[:, age - 1] * (passive[1] - passive[0])
    belief, states = belief.ravel(), np.arange(2 * memory)
    moves = np.zeros((2 * memory, 2, 2 * memory))
    moves[states, 0, np.where(states % memory == memory - 1, states, states + 1)] = 1
    moves[:, 1, 0], moves[:, 1, memory] = 1 - belief, belief
    return moves, np.stack([belief, belief], axis=1)


@pytest.mark.parametrize(
    "arm", [((0.2, 0.6), (0.3, 0.7), 20), ((0.2, 0.6), (0.3, 0.7), 32), ((0.1, 0.3), (0.35, 0.9), 15)]
)
def test_an_arm_that_can_reach_a_slightly_better_end_has_an_infinite_index(arm):
    moves, rewards = belief_arm(*arm)
    found, worse_end = indices.whittle(moves, rewards), arm[2] - 1
    assert rewards[worse_end, 0] < rewards[-1, 0]
    assert found.values[worse_end] == np.inf and "grows without bound" in found.message
    assert (np.abs(found.values[np.isfinite(found.values)]) < 10).all()


def choice_of_ends(gap):
    """State 0 rests into state 1 and acts into state 2, which earns `gap` more for ever."""
    moves = np.zeros((3, 2, 3))
    moves[0, 0, 1] = moves[0, 1, 2] = moves[1, :, 1] = moves[2, :, 2] = 1
    return moves, [[0, 1], [0, 0], [gap, gap]]


@pytest.mark.parametrize("gap", [1e-3, 1e-9, -1e-15, 1e-28, -1e-60])
def test_any_lasting_gain_or_loss_is_infinite(gap):
    assert indices.whittle(*choice_of_ends(gap)).values.tolist() == [np.sign(gap) * np.inf, 0, 0]
    assert indices.whittle(*choice_of_ends(0)).values.tolist() == [1, 0, 0]


def test_so_it_is_by_extrapolation(monkeypatch):
    monkeypatch.setattr(chains.precise, "MAX_STATES", 0)
    assert indices.whittle(*choice_of_ends(1e-8)).values.tolist() == [np.inf, 0, 0]


def ladder(rungs, chance, falls_to):
    """State 0 rests into state 1, which earns nothing for ever, or acts onto a ladder, whose top is the last state.

    Each rung is climbed with this `chance`, and otherwise the arm falls.
    """
    moves = np.zeros((rungs + 3, 2, rungs + 3))
    moves[0, 0, 1] = moves[0, 1, 2] = moves[1, :, 1] = 1
    for rung in range(2, rungs + 2):
        moves[rung, :, rung + 1], moves[rung, :, falls_to] = chance, 1 - chance
    return moves, np.zeros((rungs + 3, 2))


@pytest.mark.parametrize(("rungs", "chance"), [(3, 0.01), (10, 0.01), (12, 1e-4)])
def test_a_remote_chance_of_a_lasting_gain_is_infinite(rungs, chance):
    moves, rewards = ladder(rungs, chance, falls_to=1)
    moves[-1, :, -1], rewards[-1] = 1, 1
    assert indices.whittle(moves, rewards).values.tolist() == [np.inf] + [0] * (rungs + 2)


@pytest.mark.parametrize(("rungs", "chance"), [(3, Fraction(1, 100)), (12, Fraction(1, 100)), (9, Fraction(1, 10**4))])
def test_a_gain_that_lasts_very_long_is_finite(rungs, chance):
    moves, rewards = ladder(rungs, float(chance), falls_to=2)
    moves[-1, :, 1], rewards[2:-1] = 1, 1
    steps_on_the_ladder = sum(chance**-rung for rung in range(1, rungs + 1))
    found = indices.whittle(moves, rewards)
    assert found.values[0] == pytest.approx(float(steps_on_the_ladder), rel=1e-9) and not found.message


def test_an_arm_that_is_not_indexable_in_the_long_run_is_told_to_try_a_discount():
    problem = rbjax.load("conveyor-belt")
    assert "try a discount" in indices.whittle(problem.transitions, problem.rewards).message
    with pytest.raises(rbjax.InputError, match=r"try a discount.*Whittle\(discount="):
        rbjax.policies.Whittle().build(problem)
    with pytest.raises(rbjax.InputError, match="not indexable") as refusal:
        rbjax.policies.Whittle(discount=0.9999).build(problem)
    assert "try a discount" not in str(refusal.value)
