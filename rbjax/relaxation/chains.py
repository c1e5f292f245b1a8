"""Finite Markov chains, batched over a leading axis. Multichain and periodic ones are handled."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from rbjax.problems.magnitudes import tiers

_LONGEST_DOUBLING = 50
_ITERATED_FROM, _MOST_ITERATIONS, _FORGOTTEN = 300, 48, 1e-17


def under(policy: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Averages `values` [M, S, A, ...] over the actions of `policy` [M, S, A]."""
    return np.einsum("msa,msa...->ms...", policy, values)


def generator(transitions: np.ndarray) -> np.ndarray:
    """P − I for [M, S, ..., S], with the diagonal summed from the rest, so that rates of 1e-9 survive."""
    result, diagonal = transitions.copy(), np.arange(transitions.shape[-1])
    result[:, diagonal, ..., diagonal] = 0
    result[:, diagonal, ..., diagonal] = -np.moveaxis(result.sum(axis=-1), 1, 0)
    return result


def recurrent_classes(chains: np.ndarray) -> np.ndarray:
    """[M, S]: the lowest state of each state's recurrent class, or −1 for a transient state."""
    count, states, _ = chains.shape
    if chains.all():
        return np.zeros((count, states), np.intp)
    graph = block_diagonal(chains)
    components, labels = csgraph.connected_components(graph, connection="strong")
    lowest = np.empty(components, np.intp)
    lowest[labels[::-1]] = np.arange(count * states)[::-1] % states
    sources, targets = labels[graph.row], labels[graph.col]
    lowest[sources[sources != targets]] = -1
    return lowest[labels].reshape(count, states)


def periods(chains: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """[M]: the longest period among each chain's recurrent classes."""
    count, states, _ = chains.shape
    if chains.all():
        return np.ones(count, np.intp)
    graph = block_diagonal(chains * (classes >= 0)[..., None])
    roots = np.flatnonzero(classes == np.arange(states))
    depth = csgraph.dijkstra(graph.tocsr(), indices=roots, unweighted=True, min_only=True)
    result = np.zeros((count, states), np.intp)
    lag = (depth[graph.row] + 1 - depth[graph.col]).astype(np.intp)
    np.gcd.at(result, (graph.row // states, classes.ravel()[graph.row]), lag)
    return result.max(axis=1)


@dataclass
class Factored:
    """Chains ready for Poisson's equation g + h = r + P·h, with h = 0 at the lowest state of each class.

    `inverse` inverts I − P after the column of each such state is replaced by its class's indicator.
    """

    chains: np.ndarray
    classes: np.ndarray
    inverse: np.ndarray

    @classmethod
    def of(cls, chains: np.ndarray, iterate: bool = True) -> "Factored":
        """Factors the chains, unless there is one large one that mixes so fast that it is cheaper to `iterate`."""
        classes = recurrent_classes(chains)
        is_one_large = len(chains) == 1 and chains.shape[-1] >= _ITERATED_FROM
        if iterate and is_one_large and (steps := _steps_to_forget(chains[0])):
            return Iterated(chains, classes, np.empty((1, 0, 0)), steps)
        states = np.arange(chains.shape[-1])
        matrix = np.where((classes == states)[:, None], classes[..., None] == states, -generator(chains))
        return cls(chains, classes, np.linalg.inv(matrix))

    def __getitem__(self, index: np.ndarray | slice) -> "Factored":
        if len(self.chains) == 1:
            return self
        return Factored(self.chains[index], self.classes[index], self.inverse[index])

    def __setitem__(self, index: np.ndarray, other: "Factored") -> None:
        self.chains[index], self.classes[index], self.inverse[index] = (other.chains, other.classes, other.inverse)

    @property
    def roots(self) -> np.ndarray:
        return self.classes == np.arange(self.classes.shape[1])

    @property
    def unichain(self) -> np.ndarray:
        return self.roots.sum(axis=1) == 1

    def amplification(self) -> float:
        """Of the first chain: by how much an error in it can grow in its stationary distribution."""
        recurrent = self.classes[0] >= 0
        return float(np.abs(self.inverse[0][np.ix_(recurrent, recurrent)]).max())

    def stationary(self) -> np.ndarray:
        """[M, S]: the stationary distributions of all classes, side by side. Positive on every class."""
        mass = (self.roots[:, None].astype(float) @ self.inverse)[:, 0]
        return np.where(self.classes >= 0, np.maximum(mass, 1e-200), 0.0)

    def solve(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gain and the relative values of `rewards` [M, S, F], each of the same shape."""
        ordinary, *outsized = tiers(rewards)
        gain, values = self._solve(ordinary)
        for more_gain, more_values in map(self.solve_sparse, outsized):
            gain, values = gain + more_gain, values + more_values
        return gain, values

    def solve_sparse(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, but exactly zero where no reward can be reached. Outsized ones would leave large errors there."""
        reached = np.stack([_can_reach(self.chains, paid != 0) for paid in np.moveaxis(rewards, -1, 0)], axis=-1)
        gain, values = self._solve(rewards)
        return reached * gain, reached * values

    def _solve(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        roots, recurrent = self.roots[..., None], (self.classes >= 0)[..., None]
        solution = self.inverse @ rewards
        if self.unichain.all():
            gain = np.broadcast_to((solution * roots).sum(axis=1, keepdims=True), rewards.shape)
        else:
            gain = np.take_along_axis(solution, self.classes[..., None], axis=1) * recurrent
            gain = np.where(recurrent, gain, self.inverse @ (self.chains @ gain * ~recurrent))
        return gain, self.inverse @ (rewards - gain) * ~roots

    def limit(self) -> np.ndarray:
        """[M, S, S]: the long-run average of Pᵗ."""
        return self._solve(np.broadcast_to(np.eye(self.chains.shape[-1]), self.chains.shape))[0]


@dataclass
class Iterated(Factored):
    """One chain that forgets its start, to the last bit, within so many `steps`. That many products solve anything."""

    steps: int

    def amplification(self) -> float:
        return self.steps

    def stationary(self) -> np.ndarray:
        mass = self.chains[0].mean(axis=0)
        for _ in range(self.steps):
            mass = mass @ self.chains[0]
        return np.where(self.classes >= 0, np.maximum(mass / mass.sum(), 1e-200), 0.0)

    def _solve(self, rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # h is the sum over t of Pᵗr, each less its value at the root. Those values add up to the gain.
        root, term, gain, values = self.classes.max(), rewards[0], 0.0, np.zeros(rewards.shape[1:])
        for _ in range(self.steps):
            gain, term = gain + term[root], term - term[root]
            values, term = values + term, self.chains[0] @ term
        return np.broadcast_to(gain, rewards.shape), values[None]

    def limit(self) -> np.ndarray:
        return np.broadcast_to(self.stationary()[:, None], self.chains.shape)


def _steps_to_forget(chain: np.ndarray) -> int | None:
    """After how many steps the mean of an arbitrary function no longer depends on the start. None if that is many."""
    probe = np.sin(np.arange(1.0, len(chain) + 1) ** 2)
    for step in range(1, _MOST_ITERATIONS + 1):
        probe = chain @ (probe - probe.mean())
        if np.ptp(probe) < _FORGOTTEN:
            return step + 2
        if np.ptp(probe) > 100 * _FORGOTTEN ** (step / _MOST_ITERATIONS):
            break
    return None


def mixing_time(chains: np.ndarray, limit: np.ndarray) -> int | None:
    """The first t at which every row of every Pᵗ is within 1/e of `limit` in L1; None past 2⁵⁰."""

    def mixed(powers: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.abs(powers - targets).sum(axis=-1).max(axis=-1) <= 1 / np.e

    def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        result = left @ right
        result[result < 1e-100] = 0  # Subnormal numbers slow matrix products a hundredfold.
        return result / result.sum(axis=-1, keepdims=True)

    if mixed(np.eye(chains.shape[-1]), limit).all():
        return 0
    # The distance never grows with t, so double and then bisect, keeping only the slowest chains.
    squares = [chains]
    while not (done := mixed(squares[-1], limit)).all():
        if len(squares) > _LONGEST_DOUBLING:
            return None
        if done.any():
            squares, limit = [square[~done] for square in squares], limit[~done]
        squares.append(product(squares[-1], squares[-1]))
    if len(squares) == 1:
        return 1
    power, steps = squares[-2], 2 ** (len(squares) - 2)
    for exponent in reversed(range(len(squares) - 2)):
        if not mixed(further := product(power, squares[exponent]), limit).all():
            power, steps = further, steps + 2**exponent
    return steps + 1


def _can_reach(chains: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[M, S]: whether a chain can get from each state to one of `targets` [M, S]."""
    if not targets.any():
        return targets
    backwards = block_diagonal(chains).T.tocsr()
    distances = csgraph.dijkstra(backwards, indices=np.flatnonzero(targets), unweighted=True, min_only=True)
    return np.isfinite(distances).reshape(targets.shape)


def block_diagonal(blocks: np.ndarray) -> sparse.coo_array:
    """The matrix with `blocks` [count, height, width] along its diagonal. Of chains, it is their graph."""
    count, height, width = blocks.shape
    entries = np.flatnonzero(blocks != 0)
    rows, columns = np.divmod(entries, width)
    places = (rows.astype(np.int32), (rows // height * width + columns).astype(np.int32))
    return sparse.coo_array((blocks.ravel()[entries], places), shape=(count * height, count * width))
