"""Slow, plain versions of the policies that solve a program. They call cvxpy at every step, and hold every arm."""

import cvxpy as cp
import numpy as np

import rbjax


def series(matrix):
    """Σₖ Mᵏ(Mᵏ)ᵀ, term by term."""
    powers = [np.linalg.matrix_power(matrix, k) for k in range(600)]
    return sum(power @ power.T for power in powers)


def draw(rng, laws):
    return (rng.random((len(laws), 1)) > laws.cumsum(axis=1)[:, :-1]).sum(axis=1)


def mean_reward(problem, policy, arms, steps, burn_in, rng):
    """One replication from the stationary start. `policy(states, rng)` gives the actions."""
    states, rewards = rng.choice(problem.states, arms, p=rbjax.relax(problem).y.sum(axis=-1).ravel()), []
    for _ in range(burn_in + steps):
        actions = policy(states, rng)
        rewards.append(problem.r[0, states, actions].mean())
        states = draw(rng, problem.P[0, states, actions])
    return np.mean(rewards[burn_in:])


def first_step(problem, shares, steps):
    """[S, A]: the start of the best plan over `steps` steps, with no terminal value."""
    plan, rules = [cp.Variable(problem.r.shape[1:], nonneg=True) for _ in range(steps)], []
    for y in plan:
        rules.append(cp.sum(y, axis=1) == shares)
        for cost, budget in zip(problem.c[:, 0], problem.budgets_per_arm, strict=True):
            spent = cp.sum(cp.multiply(cost, y))
            rules.append(spent == budget if problem.spends_exactly else spent <= budget)
        shares = sum(y[:, action] @ problem.P[0, :, action] for action in range(problem.actions))
    cp.Problem(cp.Maximize(sum(cp.sum(cp.multiply(problem.r[0], y)) for y in plan)), rules).solve("HIGHS")
    return plan[0].value


def take(rng, states, counts, first=None):
    """A mask of `counts[s]` arms in each state, which holds those of `first` as far as it can."""
    chosen, rank = np.zeros(len(states), bool), rng.random(len(states)) - (0 if first is None else first)
    for state, count in enumerate(np.floor(counts + 1e-3).astype(int)):
        there = np.flatnonzero(states == state)
        chosen[there[np.argsort(rank[there])[: max(count, 0)]]] = True
    return chosen


def spend_exactly(actions, protection, budget):
    """Flips the actions of the least protected arms until `budget` are active."""
    excess = actions.sum() - budget
    candidates = np.flatnonzero(actions == (excess > 0))
    actions[candidates[np.argsort(protection[candidates])[: abs(excess)]]] ^= 1
    return actions


class Bandit:
    """What both set policies know of a restless bandit under `exactly`."""

    def __init__(self, problem):
        solution, self.alpha = rbjax.relax(problem), problem.budgets_per_arm[0]
        self.y, self.pi = solution.y.reshape(-1, 2), solution.single_arm_policy.reshape(-1, 2)
        self.mu, self.beta = self.y.sum(axis=1), min(self.alpha, 1 - self.alpha)
        self.chain = np.einsum("sa,sat->st", self.pi, problem.P[0])
        self.z, self.x = cp.Variable(len(self.mu), nonneg=True), cp.Parameter(len(self.mu))
        self.size = cp.sum(self.z)
        self.offset = self.z - self.size * self.mu

    def counts(self, states):
        return np.bincount(states, minlength=len(self.mu))


class SetOptimization(Bandit):
    def __init__(self, problem):
        super().__init__(problem)
        weights = series(self.chain - self.mu)
        distance = cp.norm(self.offset @ np.linalg.cholesky(weights))
        rules = [self.z <= self.x, cp.norm1(self.offset) / 2 <= self.beta * (1 - self.size)]
        goal = distance + (2 * np.linalg.norm(weights, 2) + 0.1) * (1 - self.size)
        self.program = cp.Problem(cp.Minimize(goal), rules)

    def __call__(self, states, rng):
        self.x.value = self.counts(states) / len(states)
        self.program.solve("CLARABEL")
        protection = take(rng, states, self.z.value * len(states)) + rng.random(len(states))
        return spend_exactly(draw(rng, self.pi[states]), protection, round(self.alpha * len(states)))


class TwoSet(Bandit):
    """The local control follows π in every state but the split one, which makes the budget exact."""

    def __init__(self, problem):
        super().__init__(problem)
        (self.split,) = np.flatnonzero((self.y > 1e-9).all(axis=1))
        P, one = problem.P[0], np.eye(len(self.mu))
        self.dynamics = self.chain - self.mu - np.outer(self.pi[:, 1] - self.alpha, np.diff(P[self.split], axis=0))
        root = np.linalg.cholesky(series(self.dynamics))
        self.gauge, change = (one - self.mu) @ root, self.pi[:, 1] - self.pi[self.split, 1] * one[self.split]
        slopes = [np.linalg.lstsq(self.gauge, each - each @ self.mu)[0] for each in (change + one[self.split], change)]
        with np.errstate(divide="ignore"):
            self.radius = min(self.y[self.split] / np.linalg.norm(slopes, axis=1))
        self.low, self.margin = cp.Parameter(len(self.mu)), cp.Parameter()
        near = cp.norm(self.offset @ root) <= self.radius * self.size - self.margin
        self.program = cp.Problem(cp.Maximize(self.size), [self.low <= self.z, self.z <= self.x, near])
        self.first = self.second = None

    def largest(self, low, high):
        self.low.value, self.x.value = low, high
        self.program.solve("CLARABEL")
        return low if self.z.value is None else np.clip(self.z.value, low, high)

    def __call__(self, states, rng):
        arms = len(states)
        if self.first is None:
            self.first = self.second = np.zeros(arms, bool)
        self.margin.value = np.linalg.norm(self.gauge, axis=1).max() / arms
        last = self.counts(states[self.first]) / arms
        counts = arms * self.largest(self.largest(0 * last, last), self.counts(states) / arms)
        self.first = take(rng, states, counts, 2 * self.first + ~self.second)
        rank = np.where(self.first, np.inf, rng.random(arms) - self.second)
        self.second = np.isin(np.arange(arms), np.argsort(rank)[: int(self.beta * (~self.first).sum() + 1e-4)])
        actions, steered = draw(rng, self.pi[states]), np.flatnonzero(self.first & (states == self.split))
        actions[steered] = 0
        actions[steered[: max(int(self.alpha * self.first.sum() + 1e-4) - actions[self.first].sum(), 0)]] = 1
        return spend_exactly(actions, 2 * self.first + self.second + rng.random(arms), round(self.alpha * arms))
