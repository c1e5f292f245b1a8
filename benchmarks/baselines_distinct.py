"""Two fixed yardsticks for arms that all differ: compiled loops on all cores. Neither is to be slowed down.

Both take `transitions[N,S,A,S]` and `rewards[N,S,A]`, and return a function to time. That function
starts every arm in state 0 and returns each replication's mean reward. Indices are unsigned and tables
flat, which spares Numba its checks for negative indices.
"""

import numba
import numpy as np

from benchmarks.baselines import Run, _alias_row, _thresholds

u64 = np.uint64
_LOW, _HALF, _GOLDEN = u64(0xFFFFFFFF), u64(32), u64(0x9E3779B97F4A7C15)


def numba_id(transitions, rewards, costs, policy, budgets, steps, replications) -> Run:
    """The ID policy, shuffled once a replication: `costs[K,N,S,A]`, `policy[N,S,A]`, and up to four total `budgets`."""
    spare = 4 - len(budgets)
    costs = np.pad(np.moveaxis(costs, 0, -1), [(0, 0)] * 3 + [(0, spare)]).ravel()
    limits = tuple(map(float, np.pad(budgets, (0, spare))))
    tables = (_alias_table(transitions), _alias_table(policy), np.ravel(rewards), costs)
    return lambda: _id(*tables, limits, tuple(map(u64, rewards.shape)), steps, replications)


def numba_priority(transitions, rewards, scores, budget, steps, replications) -> Run:
    """Activates the `budget` arms of highest `scores[N,S]`, which are taken to be distinct."""
    ranks = np.argsort(np.argsort(-scores, axis=None)).astype(np.uint32)
    tables = (_alias_table(transitions), np.ravel(rewards), ranks)
    return lambda: _priority(*tables, budget, tuple(map(u64, scores.shape)), steps, replications)


def _alias_table(rows):
    """For each column: the chance of keeping it in the low half, and where to go otherwise in the high half."""
    keep, alias = map(np.array, zip(*map(_alias_row, rows.reshape(-1, rows.shape[-1]))))
    return (np.minimum(_thresholds(keep), _LOW) | alias.astype(u64) << _HALF).ravel()


@numba.njit(inline="always")
def _mixed(counter):
    word = (counter ^ (counter >> u64(30))) * u64(0xBF58476D1CE4E5B9)  # SplitMix64
    word = (word ^ (word >> u64(27))) * u64(0x94D049BB133111EB)
    return word ^ (word >> u64(31))


@numba.njit(inline="always")
def _draw(table, row, width, word):
    scaled = word * width
    column = scaled >> _HALF
    entry = table[row * width + column]
    return (entry >> _HALF) + (column - (entry >> _HALF)) * u64((scaled & _LOW) < (entry & _LOW))


@numba.njit(parallel=True)
def _id(moves, asks, rewards, costs, limits, shape, steps, replications):
    means = np.zeros(replications)
    for replication in numba.prange(replications):
        arms, states, actions = shape
        counter = u64(replication + 1) * u64(0xD1342543DE82EF95)
        origins = np.random.permutation(np.int64(arms)).astype(u64) * states
        held, total = np.zeros(arms, np.uint8), 0.0
        for _ in range(steps):
            first, second, third, fourth = limits
            for place in range(arms):
                counter += _GOLDEN
                word, here = _mixed(counter), origins[place] + u64(held[place])
                ideal = _draw(asks, here, actions, word >> _HALF)
                at = (here * actions + ideal) * u64(4)
                first, second = first - costs[at], second - costs[at + u64(1)]
                third, fourth = third - costs[at + u64(2)], fourth - costs[at + u64(3)]
                row = here * actions + ideal * u64((first >= 0) & (second >= 0) & (third >= 0) & (fourth >= 0))
                total += rewards[row]
                held[place] = _draw(moves, row, states, word & _LOW)
        means[replication] = total / (arms * steps)
    return means


@numba.njit(parallel=True)
def _priority(moves, rewards, ranks, budget, shape, steps, replications):
    means = np.zeros(replications)
    for replication in numba.prange(replications):
        arms, states = shape
        counter = u64(replication + 1) * u64(0xD1342543DE82EF95)
        held, occupied, total = np.zeros(arms, np.uint8), np.zeros(len(ranks), np.uint8), 0.0
        for arm in range(arms):
            occupied[ranks[arm * states]] = 1
        for _ in range(steps):
            cut, taken = u64(0), 0
            while taken < budget:
                taken += occupied[cut]
                cut += u64(1)
            for arm in range(arms):
                counter += _GOLDEN
                here = arm * states + u64(held[arm])
                row = here + here + u64(ranks[here] < cut)
                total += rewards[row]
                held[arm] = moved = _draw(moves, row, states, _mixed(counter) & _LOW)
                occupied[ranks[here]] = 0
                occupied[ranks[arm * states + moved]] = 1
        means[replication] = total / (arms * steps)
    return means
