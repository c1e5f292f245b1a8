"""Problems on which a simulator is easily wrong, and their exact answers. Nothing here uses rbjax's own solvers."""

import numpy as np
from scipy import optimize, sparse, stats
from scipy.sparse import linalg

from rbjax import RestlessBandit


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
    return stats.binom.sf(np.arange(int(alpha * arms + 1e-9), arms), arms, need).sum() / arms


def three_needs():
    """Each step, each arm needs serving much, a little or not at all. An index policy's gap is exponentially small."""
    return bandit_of([[[0.25, 0.35, 0.4]] * 2] * 3, [[0, 2], [3, 4], [1, 1]], 0.3, "exactly")


def three_needs_gap(arms):
    """[E(Binomial(N, 0.25) − B)₊ + E(B − Binomial(N, 0.6))₊]/N."""
    return rare_needs_gap(0.25, 0.3, arms) + stats.binom.cdf(np.arange(int(0.3 * arms + 1e-9)), arms, 0.6).sum() / arms
