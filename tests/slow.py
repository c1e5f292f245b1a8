"""Slow, obvious versions of what the engines do. They share no logic with the package."""

import functools
import itertools
import math

import numpy as np


def alias_draw(row, word):
    columns = len(row)
    column = int(word) % columns
    entry = int(row[column])
    return column if int(word) // columns < entry // columns else (entry ^ ~column) % columns


def alias_probabilities(table):
    columns = table.shape[1]
    result = np.zeros(table.shape)
    for (row, column), entry in np.ndenumerate(table):
        kept = int(entry) // columns
        result[row, column] += kept
        result[row, (int(entry) ^ ~column) % columns] += 2**32 // columns - kept
    return result / 2**32


def id_actions(problem, types, states, ideal, order):
    """Serves the arms in `order` until one does not fit."""
    arms, actions = len(states), list(ideal)
    if problem.constraint == "exactly":
        budget = math.floor(problem.budgets_per_arm[0] * arms + 1e-9)
        room = [arms - budget, budget]
        for arm in order:
            actions[arm] = ideal[arm] if room[ideal[arm]] else 1 - ideal[arm]
            room[actions[arm]] -= 1
        return actions
    spent = 0
    for arm in order:
        spent = spent + problem.c[:, types[arm], states[arm], ideal[arm]]
        if (spent > problem.budgets_per_arm * arms + 1e-9).any():
            actions[arm] = 0
    return actions


def joint_chain(problem, policy, arms, orders):
    """The chain on all arms' states and its reward per arm, when one of `orders` is drawn at each step."""
    types, policy = problem.arm_types(arms), np.reshape(policy, problem.r.shape)
    joint = list(itertools.product(range(problem.states), repeat=arms))
    chain, reward = np.zeros((len(joint), len(joint))), np.zeros(len(joint))
    for (row, states), order in itertools.product(enumerate(joint), orders):
        for ideal in itertools.product(range(problem.actions), repeat=arms):
            if chance := policy[types, states, ideal].prod() / len(orders):
                actions = id_actions(problem, types, states, ideal, order)
                chain[row] += chance * functools.reduce(np.kron, problem.P[types, states, actions])
                reward[row] += chance * problem.r[types, states, actions].mean()
    return chain, reward


def long_run(chain, reward):
    return np.linalg.matrix_power(chain, 2**16)[0] @ reward


def id_reward(problem, policy, arms, orders=None):
    return long_run(*joint_chain(problem, policy, arms, orders or [range(arms)]))


def round_robin_reward(problem, arms):
    """Of identical arms. Arm 0 meets the same actions every N steps, and so does any other, at another time."""
    budget = math.floor(problem.budget_fraction * arms + 1e-9)
    actions = [int(-time * budget % arms < budget) for time in range(arms)]
    cycle = functools.reduce(np.matmul, [problem.transitions[:, action] for action in actions])
    law, total = np.linalg.matrix_power(cycle, 2**16)[0], 0.0
    for action in actions:
        law, total = law @ problem.transitions[:, action], total + law @ problem.rewards[:, action]
    return total / arms


def value_iteration(transitions, rewards, discount):
    """The optimal values and action values for `transitions` [S, A, S]."""
    values = np.zeros(len(rewards))
    for _ in range(math.ceil(math.log(1e-14) / math.log(discount))):
        values = (scores := rewards + discount * transitions @ values).max(axis=1)
    return values, scores
