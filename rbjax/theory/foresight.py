"""The mean cost of the control problem at N = ∞ for someone who knows all the noise in advance. No policy has less."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import sparse

from rbjax.deviations.equations import Equations
from rbjax.deviations.model import Stage, chain_of, first_chances, moves_by_step, moves_of
from rbjax.estimation.estimates import Estimate, estimate
from rbjax.policies.counting.count_rule import merging
from rbjax.problems.model import Problem

FEWEST_DRAWS = 32
_DEAREST = 1e4  # Times the usual loss. A solver cannot weigh more, and charging less keeps the bound true.
_TOLERANCE, _ROUNDING, _FEASIBLE = 3e-4, 1e-5, 1e-9
_FURTHEST, _CLOSE_ENOUGH, _MOST_ITERATIONS = 100, 0.02, 40
_DAMPINGS = np.array([0.9, 0.5, 0.97, 0.99])
_WORK_OF_A_DRAW = 1e6
_WORK_OF_A_VARIABLE, _WORK_OF_A_CHANCE, _WORK_OF_A_CUBED_CLASS = 2000, 100, 4


def work_of_a_step(problem: Problem) -> float:
    """In one draw's LP, in arm-steps. Eliminating a step fills in a block between its classes."""
    classes, chances = problem.types * problem.states, int(np.count_nonzero(problem.mean_P))
    filled = min(classes**3, 100 * classes * chances) if problem.is_timed else classes**3
    return _WORK_OF_A_VARIABLE * (problem.rows + 1) + _WORK_OF_A_CHANCE * chances + _WORK_OF_A_CUBED_CLASS * filled


class Foresight:
    """Over the `stages`: in all with a horizon or a discount, and otherwise for each step. It keeps its draws."""

    def __init__(self, problem: Problem, stages: Sequence[Stage], seed: int, max_work: float, threads: int) -> None:
        self._program, self._draws, self._threads = _Program(problem, stages, seed), list[np.ndarray](), threads
        self._most = int(max_work / (_WORK_OF_A_DRAW + len(stages) * work_of_a_step(problem)))

    def cost(self, half_width: float = math.inf) -> Estimate:
        """Draws on until the 95% interval is that narrow, or the work is spent."""
        count = max(FEWEST_DRAWS, len(self._draws))
        while True:
            cost = self._from_draws(count)
            excess = cost.half_width / max(half_width, 3 * self._program.rounding)
            if excess <= 1 or count >= self._most:
                return Estimate(max(cost.mean, 0.0), max(cost.se, _TOLERANCE * cost.mean), cost.dof)
            count = min(math.ceil(1.1 * count * excess**2), 8 * count, self._most)

    def _from_draws(self, count: int) -> Estimate:
        executor = ThreadPoolExecutor(self._threads)
        try:
            self._draws += executor.map(self._program.draw, range(len(self._draws), count))
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
        costs, *controls = np.transpose(self._draws)
        return estimate(costs, np.reshape(controls, (-1, count)).T, self._program.rounding)


class _Program:
    """The LP of one draw, which differs from that of another only in its right-hand side."""

    def __init__(self, problem: Problem, stages: Sequence[Stage], seed: int) -> None:
        self._budgets, self._seed = len(problem.c), seed
        self._equations = equations = Equations.of(problem, stages)
        weights = problem.weights[: len(stages)] if problem.is_timed else np.ones(len(stages))
        paid = equations.losses[equations.losses > 0]
        usual = float(np.quantile(paid, 0.25, method="lower")) if len(paid) else problem.reward_size or 1.0
        self._losses = np.minimum(equations.losses / usual, _DEAREST) * weights[np.nonzero(equations.columns)[0]]
        self._unit = usual if problem.is_timed else usual / len(stages)
        self.rounding = _ROUNDING * self._unit
        positive = sparse.eye_array(len(self._losses), format="csr")[~equations.is_free]
        self._matrix = sparse.csc_matrix(sparse.vstack([equations.matrix, -positive]))
        drawn = problem.fractions[None] * (problem.is_timed and problem.draw_start)
        y = np.array([stage.y.ravel() for stage in stages])
        shares = np.split(y[:-1], np.arange(1, min(len(problem.P_by_step), len(stages) - 1)))
        moves = moves_by_step(problem, len(shares))
        self._noises = [_Noise(drawn, first_chances(problem, stages[0])), *map(_Noise, shares, moves)]
        self._controls = None if problem.is_timed else _Controls(problem, stages[0], len(stages))

    def draw(self, number: int) -> np.ndarray:
        """The least cost of the draw of that number, and then its controls, which have mean zero."""
        random = np.random.default_rng([self._seed, number])
        noise = np.vstack([each.draw(random) for each in self._noises])
        targets = np.pad(noise, [(0, 0), (0, self._budgets)])[self._equations.rows]
        cost = self._unit * self._least_cost(np.pad(targets, (0, self._matrix.shape[0] - len(targets))))
        return np.r_[cost, self._controls.of(noise) if self._controls else []]

    def _least_cost(self, targets: np.ndarray) -> float:
        """At most the least cost with deviations of up to `_FURTHEST`, by weak duality at the solver's dual point.

        Foresight could let an unstable mode grow without end, as no good policy does.
        """
        import clarabel

        rows, columns = self._equations.matrix.shape
        cones = [clarabel.ZeroConeT(rows), clarabel.NonnegativeConeT(len(targets) - rows)]
        program, bounds = (sparse.csc_matrix((columns, columns)), self._losses, self._matrix, targets, cones), []
        for careful in (False, True):
            found = clarabel.DefaultSolver(*program, _settings(careful)).solve()
            value, duals = found.obj_val_dual, np.array(found.z)
            bounds.append(float(-targets @ duals - _FURTHEST * np.abs(self._losses + duals @ self._matrix).sum()))
            if bounds[-1] >= value - _CLOSE_ENOUGH * abs(value) - _ROUNDING:
                break
        # Whatever the solver's status, its point gives a bound. So does zero, and no draw need be left out.
        return float(np.nanmax([0, *bounds]))


def _settings(careful: bool) -> Any:
    import clarabel

    settings = clarabel.DefaultSettings()
    settings.verbose, settings.iterative_refinement_enable, settings.direct_solve_method = False, careful, "qdldl"
    settings.tol_gap_rel, settings.tol_gap_abs, settings.tol_feas = _TOLERANCE, _ROUNDING, _FEASIBLE
    settings.max_iter = _MOST_ITERATIONS
    return settings


class _Noise:
    """The Gaussian limit of multinomial noise, when `shares` [steps, rows] move by `chances` [rows, C]."""

    def __init__(self, shares: np.ndarray, chances: sparse.csr_array) -> None:
        is_used = shares.any(axis=0)
        self._shares, self._chances = shares[:, is_used], chances[is_used]
        self._flows = flows = self._chances.tocoo()
        self._arriving, self._leaving = merging(flows.col, flows.shape[1]), merging(flows.row, flows.shape[0])

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """[steps, C]."""
        flows = np.sqrt(self._shares[:, self._flows.row] * self._flows.data)
        flows *= random.standard_normal(flows.shape)
        return flows @ self._arriving - flows @ self._leaving @ self._chances


class _Controls:
    """How far the tight budgets would be missed by arms that all follow π, if old noise were damped at some rates.

    That is Gaussian, so its mean size is known. Pushes damp old noise too, so the cost goes with it.
    """

    def __init__(self, problem: Problem, stage: Stage, steps: int) -> None:
        chain, loads = chain_of(problem, stage.policy), [stage.following() @ stage.costs.T]
        while len(loads) < steps - 1:
            loads.append(chain @ loads[-1])
        by_lag, dampings = np.array(loads), _DAMPINGS[:, None, None] ** np.arange(steps - 1)[:, None]
        variances = np.maximum((by_lag * (stage.noise(moves_of(problem)) @ by_lag)).sum(axis=1), 0)
        self._means = np.sqrt(2 / np.pi * np.cumsum(dampings**2 * variances, axis=1)).mean(axis=1)
        self._spectra = np.fft.rfft(dampings[..., None] * by_lag, 2 * steps, axis=1)

    def of(self, noise: np.ndarray) -> np.ndarray:
        """Those of one draw."""
        spectrum = np.einsum("fc,dfck->dfk", np.fft.rfft(noise[1:], 2 * len(noise), axis=0), self._spectra)
        missed = np.fft.irfft(spectrum, axis=1)[:, : len(noise) - 1]
        return (np.abs(missed).mean(axis=1) - self._means).ravel()
