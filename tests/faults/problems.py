"""Problems on which a simulator is easily wrong, and their exact answers. Nothing here uses rbjax's own solvers."""

import numpy as np
from scipy import optimize, sparse, stats
from scipy.sparse import linalg

from rbjax import RestlessBandit, WeaklyCoupledMDP, instances


def bandit_of(transitions, rewards, alpha, constraint="at_most"):
    return RestlessBandit(transitions, rewards, alpha, constraint, axes="sas")


def with_penalty(penalty, alpha=0.3, constraint="at_most"):
    """Acting in state 0 is as good as forbidden."""
    transitions = [[[0.7, 0.3, 0], [0.95, 0.05, 0]], [[0, 0.6, 0.4], [0.8, 0.2, 0]], [[0.1, 0, 0.9], [0.5, 0.3, 0.2]]]
    return bandit_of(transitions, [[1, penalty], [0.6, 0.5], [0, -0.1]], alpha, constraint)


def two_clusters(out_of_first, out_of_second):
    """States 0 and 1 earn 0 and 1, and states 2 and 3 earn 2 and 3. Arms cross with these tiny chances."""
    transitions = np.zeros((4, 2, 4))
    transitions[:2, :, :2] = [[[0.6, 0.4], [0.2, 0.8]], [[0.3, 0.7], [0.1, 0.9]]]
    transitions[2:, :, 2:] = [[[0.5, 0.5], [0.1, 0.9]], [[0.2, 0.8], [0.1, 0.9]]]
    transitions[0, :, 1:3] += [-out_of_first, out_of_first]
    transitions[3, :, ::3] += [out_of_second, -out_of_second]
    return bandit_of(transitions, np.outer(range(4), [1, 1]), 0.3)


def two_closed_classes():
    transitions = np.zeros((4, 2, 4))
    transitions[:2, :, :2] = [[[0.8, 0.2], [0.3, 0.7]], [[0.4, 0.6], [0.1, 0.9]]]
    transitions[2:, :, 2:] = [[[0.9, 0.1], [0.7, 0.3]], [[0.5, 0.5], [0.4, 0.6]]]
    return bandit_of(transitions, np.outer([0, 1, 0, 1], [1, 1]), 0.3)


def multichain_bound(problem, start):
    """Hordijk and Kallenberg's LP, in the frequencies y and the transient visits x, by SciPy."""
    size = problem.states
    flow = np.repeat(np.eye(size), 2, axis=1) - problem.transitions.reshape(-1, size).T
    equalities = np.block([[flow, 0 * flow], [np.repeat(np.eye(size), 2, axis=1), flow]])
    active = np.r_[[0, 1] * size, [0] * 2 * size]
    objective = np.r_[-problem.rewards.ravel(), [0] * 2 * size]
    return -optimize.linprog(objective, [active], [problem.budget_fraction], equalities, np.r_[[0] * size, start]).fun


def repair(rate):
    """Machines break with this chance and the crew can just keep up, so a backlog takes 1/rate steps to clear."""
    return bandit_of([[[1 - rate, rate]] * 2, [[0, 1], [1, 0]]], [[1, 1], [0, 0]], rate)


def repair_gap(rate, arms):
    """For any policy that repairs as many as it can, from the chain on the number of broken machines."""
    crew = int(rate * arms + 1e-9)
    broken = np.arange(min(arms, int(crew + 12 * np.sqrt(arms) + 20)) + 1)
    breaking = np.arange(max(0, int(crew - 10 * np.sqrt(crew))), int(crew + 10 * np.sqrt(crew) + 20))
    chances = stats.binom.pmf(breaking, (arms - broken)[:, None], rate)
    after = np.minimum(np.maximum(broken - crew, 0)[:, None] + breaking, broken[-1])
    chain = sparse.csr_array((chances.ravel(), (np.repeat(broken, len(breaking)), after.ravel())), (len(broken),) * 2)
    # The balance equations, with the weight of one likely count fixed.
    balance = (sparse.eye_array(len(broken)) - chain.T).tolil()
    balance[crew] = broken == crew
    law = linalg.spsolve(balance.tocsc(), 1.0 * (broken == crew), permc_spec="NATURAL")
    bound = min(1 / (1 + rate), crew / (rate * arms))
    return bound - 1 + law @ broken / (law.sum() * arms)


def rare_needs(need, alpha):
    """At each step, each arm needs serving with this chance. An unmet need costs 1, and so does needless service."""
    return bandit_of([[[1 - need, need]] * 2] * 2, [[0, -1], [-1, 0]], alpha)


def rare_needs_gap(need, alpha, arms):
    """E(Binomial(N, need) − B)₊/N."""
    budget = int(alpha * arms + 1e-9)
    return need * stats.binom.sf(budget - 1, arms - 1, need) - budget / arms * stats.binom.sf(budget, arms, need)


def three_needs():
    """Each step, each arm needs serving much, a little or not at all. An index policy's gap is exponentially small."""
    return bandit_of([[[0.25, 0.35, 0.4]] * 2] * 3, [[0, 2], [3, 4], [1, 1]], 0.3, "exactly")


def three_needs_gap(arms):
    """[E(Binomial(N, 0.25) − B)₊ + E(B − Binomial(N, 0.6))₊]/N."""
    return rare_needs_gap(0.25, 0.3, arms) + stats.binom.cdf(np.arange(int(0.3 * arms + 1e-9)), arms, 0.6).sum() / arms


def patients(count, **keys):
    """Individuals whose chances of being well next week all differ. A tenth of them can be called."""
    chances = np.sort(np.random.default_rng(0).uniform(0.05, 0.95, (4, 5000)), axis=0)[:, :count]
    named = dict(zip(("bad_passive", "bad_active", "good_passive", "good_active"), chances, strict=True))
    return RestlessBandit.two_state(**named, budget=count // 10, **keys)


def weekly_needs(needs, budgets):
    """The week is part of the state, and has its own budget and chance of need. Serving a need earns 1, and else −1."""
    weeks = len(needs)
    moves, costs = np.zeros((weeks + 1, 2, 2, weeks + 1, 2)), np.zeros((weeks, weeks + 1, 2, 2))
    moves[-1, ..., -1, 0] = 1
    for week, need in enumerate(needs):
        moves[week, ..., week + 1, :], costs[week, week + 1, :, 1] = [1 - need, need], 1
    rewards, states = np.tile([[0, -1], [0, 1]], (weeks + 1, 1)), 2 * weeks + 2
    rewards[1] = rewards[0]
    return WeaklyCoupledMDP(
        moves.reshape(states, 2, -1), rewards, costs.reshape(weeks, -1, 2), budgets, horizon=weeks + 1, start=0
    )


def weekly_needs_gap(needs, budgets, arms):
    """For any policy that serves as many needs as it can, and nothing else."""
    weeks = zip(needs, budgets, strict=True)
    return sum(rare_needs_gap(need, budget, arms) - max(need - budget, 0) for need, budget in weeks)


def own_needs(count, horizon):
    """Individuals who each have their own chance of need and reward for serving it, and the best expected total."""
    rng, budget = np.random.default_rng(0), count // 5
    needs, worths = rng.uniform(0.1, 0.7, count), np.sort(rng.random(count))[::-1]
    moves = np.broadcast_to(np.stack([1 - needs, needs], axis=-1)[:, None, None], (count, 2, 2, 2))
    rewards = np.multiply.outer(worths, [[0, -1], [0, 1]])
    problem = RestlessBandit(moves, rewards, budget=budget, population="individuals", axes="sas")
    ahead, reward = np.eye(1, budget)[0], 0.0  # The law of the needs that come first, while some budget is left.
    for need, worth in zip(needs, worths, strict=True):
        reward, ahead = reward + need * worth * ahead.sum(), np.convolve(ahead, [1 - need, need])[:budget]
    return problem.replace(horizon=horizon, start=0), (horizon - 1) * reward / count


def two_attractors(seed):
    """Found by a search: with seeds 53 and 231, the mean field of the order 2, 1, 0 has two attractors."""
    return instances.dirichlet(3, seed, 0.15, 0.5, "exactly")


def seasons():
    """Twelve weeks written into the state, with a budget for each, and a last step that values where the arms end."""
    week = np.array([
        [[0.6, 0.3, 0.1, 0], [0.9, 0.1, 0, 0]],
        [[0.05, 0.55, 0.3, 0.1], [0.5, 0.4, 0.1, 0]],
        [[0, 0.1, 0.5, 0.4], [0.4, 0.3, 0.2, 0.1]],
        [[0, 0, 0.1, 0.9], [0.15, 0.15, 0.2, 0.5]],
    ])  # fmt: skip
    moves, rewards, costs = np.zeros((52, 2, 52)), np.zeros((52, 2)), np.zeros((12, 52, 2))
    for step in range(12):
        weather, now = 0.15 * (1 + np.sin(2 * np.pi * step / 12)), slice(4 * step, 4 * step + 4)
        moves[now, :, 4 * step + 4 : 4 * step + 8] = (1 - weather) * week + weather * np.eye(4)[3]
        rewards[now], costs[step, now, 1] = [[1, 0.9], [0.7, 0.6], [0.3, 0.25], [0, -0.05]], 1
    moves[-4:, :, -4:], rewards[-4:] = np.eye(4)[:, None], [[5], [2], [0], [0]]
    return WeaklyCoupledMDP(moves, rewards, costs, [0.3] * 5 + [0, 0] + [0.3] * 5, horizon=13, start=0)
