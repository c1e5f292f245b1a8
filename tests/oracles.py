"""Exact long-run rewards of the policies that ignore identity, by listing every outcome for every single arm.

They follow the definitions in the manual, and share no code with the package. An arm is a tuple that begins with its
state, and a system is a sorted tuple of arms. A *step* takes a system to a list of (chance, reward, laws), where `laws`
holds each arm's next value as a dict of chances.
"""

import itertools
import math
from collections import defaultdict

import numpy as np
from scipy import optimize


def long_run_reward(step, first):
    """Per arm, from the system `first`."""
    systems, moves, rewards = [first], [], []
    for system in systems:
        moves.append(defaultdict(float))
        rewards.append(0.0)
        for chance, reward, laws in step(system):
            rewards[-1] += chance * reward / len(system)
            for outcome in itertools.product(*(law.items() for law in laws)):
                moves[-1][tuple(sorted(arm for arm, _ in outcome))] += chance * math.prod(p for _, p in outcome)
        systems += [each for each in moves[-1] if each not in systems]
    chain = np.array([[row.get(system, 0) for system in systems] for row in moves])
    return np.linalg.matrix_power(chain, 2**14)[0] @ rewards


def ideal_actions(policy, states):
    """Each list of ideal actions that the states can draw, with its chance."""
    for ideal in itertools.product((0, 1), repeat=len(states)):
        if chance := math.prod(policy[state, action] for state, action in zip(states, ideal, strict=True)):
            yield chance, ideal


def best_choices(problem, ranks, asked):
    """Each list of actions that activates the arms of highest rank, with its chance."""
    budget = math.floor(problem.budget_fraction * len(ranks) + 1e-9)
    count = budget if problem.constraint == "exactly" else min(asked, budget)
    top = sorted(ranks, reverse=True)[:count]
    subsets = itertools.combinations(range(len(ranks)), count)
    best = [subset for subset in subsets if sorted((ranks[arm] for arm in subset), reverse=True) == top]
    return [(1 / len(best), [int(arm in subset) for arm in range(len(ranks))]) for subset in best]


def protected_rank(ideal, protected):
    """Arms that ask to be active come first. A protected arm is the last of its side to be overruled."""
    return {(1, True): 3, (1, False): 2, (0, False): 1, (0, True): 0}[ideal, protected]


def moving(problem, state, action, *rest):
    return {(target, *rest): p for target, p in enumerate(problem.transitions[state, action]) if p}


def priority(problem, scores, arms):
    def step(system):
        states = [state for (state,) in system]
        for chance, actions in best_choices(problem, [scores[s] for s in states], sum(scores[s] >= 0 for s in states)):
            laws = [moving(problem, *pair) for pair in zip(states, actions, strict=True)]
            yield chance, problem.rewards[states, actions].sum(), laws

    return long_run_reward(step, ((0,),) * arms)


def ftva(problem, policy, arms):
    """An arm is its state and its twin's."""

    def law(state, twin, ideal, action):
        real, virtual = moving(problem, state, action), moving(problem, twin, ideal)
        if (state, action) == (twin, ideal):
            return {target * 2: p for target, p in real.items()}
        return {target + other: p * q for target, p in real.items() for other, q in virtual.items()}

    def step(system):
        states, twins = map(list, zip(*system, strict=True))
        for chance, ideal in ideal_actions(policy, twins):
            ranks = [protected_rank(wish, state == twin) for wish, (state, twin) in zip(ideal, system, strict=True)]
            for share, actions in best_choices(problem, ranks, sum(ideal)):
                laws = [law(*each) for each in zip(states, twins, ideal, actions, strict=True)]
                yield chance * share, problem.rewards[states, actions].sum(), laws

    return long_run_reward(step, ((0, 0),) * arms)


def least_distance(low, high, size, mu):
    """½‖z − size·μ‖₁ at its least over low ≤ z ≤ high with that total, by an LP in z and the absolute values."""
    one, count = np.eye(len(mu)), len(mu)
    absolute = {"A_ub": np.block([[one, -one], [-one, -one]]), "b_ub": np.r_[size * mu, -size * mu]}
    total = {"A_eq": [[1] * count + [0] * count], "b_eq": [size]}
    bounds = [*zip(low, high, strict=True), *[(0, None)] * count]
    return optimize.linprog([0] * count + [0.5] * count, **absolute, **total, bounds=bounds).fun


def focus_counts(inside, everyone, mu, beta):
    """The new focus set's counts by state."""

    def has_slack(low, high, size):
        return least_distance(low, high, size, mu) <= beta * (everyone.sum() - size) + 1e-6

    low, high = (inside, everyone) if has_slack(inside, inside, inside.sum()) else (0 * inside, inside)
    size = max(size for size in range(low.sum(), high.sum() + 1) if has_slack(low, high, size))
    shares = np.clip(size * mu, low, high)
    if missing := round(size - shares.sum(), 9):
        room = high - shares if missing > 0 else shares - low
        shares = (shares + missing * room / room.sum()).round(6)
    counts = np.floor(shares).astype(int)
    for state in sorted(range(len(mu)), key=lambda state: counts[state] - shares[state])[: size - counts.sum()]:
        counts[state] += 1
    return counts


def set_expansion(problem, policy, mu, arms, scores=None):
    """An arm is its state and whether it is in the focus set. `scores` decide among arms of one rank."""
    beta, scores = min(problem.budget_fraction, 1 - problem.budget_fraction), 0 * mu if scores is None else scores

    def step(system):
        states, inside = map(list, zip(*system, strict=True))
        counted = (np.bincount(states, weights, len(mu)).astype(int) for weights in (inside, None))
        counts = focus_counts(*counted, mu, beta)
        inside = [states[:arm].count(state) < counts[state] for arm, state in enumerate(states)]
        for chance, ideal in ideal_actions(policy, states):
            ranks = [(protected_rank(ideal[arm], bool(inside[arm])), scores[states[arm]]) for arm in range(arms)]
            for share, actions in best_choices(problem, ranks, sum(ideal)):
                laws = [moving(problem, *each) for each in zip(states, actions, inside, strict=True)]
                yield chance * share, problem.rewards[states, actions].sum(), laws

    return long_run_reward(step, ((0, False),) * arms)
