"""The fluid LP over a few steps from given shares of arms, solved again and again.

Its solution is piecewise linear in its *parameters*: the shares and the budgets. A basis that was once optimal stays so
wherever it is feasible, so HiGHS is called only where none of the bases that it has found will do.

What was solved before must not change a plan. So a tiny fixed change to the rewards breaks all ties, and a basis is
*proved* before it is used or kept: every other variable must lose far more than the error in the reduced costs.
Wherever such a basis is feasible, it gives the only optimum. If a solve from the last basis ends in no proof, it is
thrown away, and the plan comes from a new solver, which knows only the parameters.
"""

import threading
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from rbjax.errors import Failure, InputError
from rbjax.problems.model import Problem
from rbjax.relaxation import fluid
from rbjax.relaxation.bellman import expected
from rbjax.relaxation.simplex import WAYS, Program, Simplex, Vertex

MAX_ENTRIES = 10**6
_CHANGE = 1e-7
_PROOF = 1e3  # How many times the error the margin must be.
# With no ties, HiGHS's own random change to the rewards would only cost time.
_USUAL_WAY = WAYS[0]._replace(options=WAYS[0].options | {"dual_simplex_cost_perturbation_multiplier": 0.0})
FEASIBLE = 1e-13
_KEPT_ENTRIES, _LARGEST_KEPT = 2 * 10**6, 20_000
_RECENT = 12
_COMMON_ENTRIES = 15_000
_PILOT_ARMS = (10**6, 10**4, 10**3, 300, 100, 30)
_PILOT_LANES, _PILOT_STEPS = 128, 12
# In arm-steps.
_WORK_OF_A_KNOWN_BASIS, _WORK_OF_A_SOLVE, _WORK_OF_AN_ENTRY = 4000, 3 * 10**5, 300


class CommonBases(NamedTuple):
    """Basis b is optimal where `tests[b]`·parameters ≥ 0, and its first step is then parameters·`first_steps[b]`."""

    tests: np.ndarray
    first_steps: np.ndarray


class Pilot(NamedTuple):
    """The `common` bases if they are few, and the share of the pilot's plans for which no known basis would do."""

    common: CommonBases | None
    share_solved: float


class _Bases:
    """Known bases, as the rows of their feasibility tests [tests, parameters] and their first steps.

    Those that were found or used last are at the front of `recent`.
    """

    def __init__(self, parameters: int) -> None:
        self.tests, self.first_steps, self.recent = list[np.ndarray](), list[np.ndarray](), list[int]()
        self._stacked, self._starts = np.empty((_KEPT_ENTRIES // parameters, parameters)), [0]

    def add(self, tests: np.ndarray, first_step: np.ndarray) -> bool:
        """False if there is no room for it."""
        start, stop = self._starts[-1], self._starts[-1] + len(tests)
        if stop > len(self._stacked):
            return False
        self._stacked[start:stop] = tests
        self._starts.append(stop)
        self.tests.append(tests)
        self.first_steps.append(first_step)
        self.use(len(self.tests) - 1)
        return True

    def use(self, basis: int) -> None:
        """Puts it at the front."""
        self.recent = [basis, *(other for other in self.recent if other != basis)][:_RECENT]

    def find(self, parameters: np.ndarray) -> int | None:
        """Any basis that is feasible there."""
        if not self.tests:
            return None
        worst = np.minimum.reduceat(self._stacked[: self._starts[-1]] @ parameters, self._starts[:-1])
        return int(best) if worst[best := worst.argmax()] >= -FEASIBLE else None


def ingredients(problem: Problem) -> tuple[Any, ...]:
    """All that a `Lookahead`'s LP takes from its problem."""
    arms = (problem.P_by_step, problem.r_by_step, problem.c, fluid.affordable(problem))
    budgets = problem.b_by_step if len(problem.b_by_step) > 1 else ()
    return (*arms, budgets, fluid.cost_units(problem), problem.spends_exactly, problem.discount or 1)


def work_of_a_plan(problem: Problem, steps: int, share_solved: float = 0) -> int:
    """In arm-steps, if HiGHS is needed at least that often. The larger an LP is, the less often a known basis does."""
    parameters = problem.types * problem.states + len(problem.c)
    share_solved = max(share_solved, min(steps * parameters**2 / _LARGEST_KEPT, 1) ** 2)
    entries = steps * int(np.count_nonzero(problem.mean_P))
    return _WORK_OF_A_KNOWN_BASIS + round(share_solved * (_WORK_OF_A_SOLVE + _WORK_OF_AN_ENTRY * entries))


class Lookahead:
    """The LP of one problem over `steps` steps, which ends with the values `terminal` [M, S]."""

    def __init__(self, problem: Problem, steps: int, terminal: np.ndarray) -> None:
        if (entries := steps * int(np.count_nonzero(problem.mean_P))) > MAX_ENTRIES:
            raise InputError(
                f"An LP over {steps:,} steps of {problem.name} has {entries:,} entries, and the limit is "
                f"{MAX_ENTRIES:,}. Use a shorter lookahead, or fewer kinds of arm."
            )
        self.problem, self._ending = problem, (steps, terminal)
        everywhere = np.ones((steps, problem.types * problem.states), bool)
        matrix, coarse, self._targets, columns = fluid.equations(problem, fluid.affordable(problem), everywhere)
        terms = _reward_terms(problem, steps, terminal, len(columns))
        self._program = Program(matrix, coarse, terms[:, columns], fluid.usual_reward(problem))
        self._sizes = np.r_[np.ones(everywhere.shape[1]), fluid.cost_units(problem)]  # Of the parameters.
        self._first = np.flatnonzero(columns[: problem.rows])  # Where the first variables stand in a plan.
        self._solver, self._lock = Simplex(self._program, _USUAL_WAY), threading.Lock()
        self._bases, self._keeps_bases = _Bases(self._targets.shape[1]), np.prod(self._targets.shape) <= _LARGEST_KEPT

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A solver cannot be copied, so a copy is made afresh."""
        return type(self), (self.problem, *self._ending)

    def first_steps(self, parameters: np.ndarray) -> np.ndarray:
        """[lanes, M·S·A]: the best first step from `parameters` [lanes, M·S + K], the shares and the budgets."""
        steps, waiting = np.zeros((len(parameters), self.problem.rows)), np.arange(len(parameters))
        bases = self._bases

        def serve(basis: int) -> np.ndarray:
            fits = (bases.tests[basis] @ parameters[waiting].T).min(axis=0) >= -FEASIBLE
            steps[waiting[fits]] = parameters[waiting[fits]] @ bases.first_steps[basis]
            return waiting[~fits]

        with self._lock:
            for basis in bases.recent:
                if len(waiting):
                    waiting = serve(basis)
            while len(waiting):
                lane, waiting = waiting[0], waiting[1:]
                if (known := bases.find(parameters[lane])) is None:
                    vertex = self.solve(parameters[lane])
                    steps[lane, self._first] = vertex.values[: len(self._first)]
                    known = self._keep(vertex)
                else:
                    steps[lane] = parameters[lane] @ bases.first_steps[known]
                    bases.use(known)
                if known is not None and len(waiting):
                    waiting = serve(known)
        return steps

    def pilot(self, shares: np.ndarray) -> Pilot:
        """A short run from `shares` [M·S], at ever fewer arms while the bases that it meets are few enough."""
        if not self._keeps_bases:
            return Pilot(None, 1)
        problem, rng, common, tests = self.problem, np.random.default_rng(0), None, self._bases.tests
        budgets, shares = np.tile(problem.budgets_per_arm, (_PILOT_LANES, 1)), np.tile(shares, (_PILOT_LANES, 1))
        for done, arms in enumerate(np.repeat(_PILOT_ARMS, _PILOT_STEPS), 1):
            shares = rng.multinomial(arms, shares / shares.sum(axis=1, keepdims=True)) / arms
            plans = self.first_steps(np.hstack([shares, budgets])).reshape(-1, *problem.shape)
            longest = max(map(len, tests), default=0)
            if not 0 < len(tests) * longest * self._targets.shape[1] <= _COMMON_ENTRIES:
                break
            shares = np.einsum("lmsa,msat->lmt", np.maximum(plans, 0), problem.P).reshape(shares.shape)
            if done % _PILOT_STEPS == 0:
                padded = [np.pad(each, [(0, longest - len(each)), (0, 0)]) for each in tests]
                common = CommonBases(np.stack(padded), np.stack(self._bases.first_steps))
        return Pilot(common, len(tests) / (done * _PILOT_LANES) if tests else 1)

    def solve(self, parameters: np.ndarray) -> Vertex:
        """For one lane, by HiGHS: from its last basis, or else afresh in one way after another."""
        targets = self._targets @ parameters
        if proved := next(filter(_is_proved, self._solver.vertices(targets)), None):
            return proved
        self._solver, unproved = Simplex(self._program, _USUAL_WAY), []
        for way in WAYS:
            solver = Simplex(self._program, way)
            for vertex in solver.vertices(targets):
                if _is_proved(vertex):
                    return vertex
                unproved.append(vertex)
        best = min(unproved, key=lambda vertex: vertex.error, default=None)
        if best is None or best.error > _CHANGE * max(np.abs(best.duals).max(), self._program.unit):
            raise Failure(
                f"HiGHS could not solve the LP of lp_update over {self._ending[0]:,} steps in any of {len(WAYS)} ways "
                f"(its last status was '{solver.status}'). Use a shorter lookahead, or another policy."
            )
        return best

    def _keep(self, vertex: Vertex) -> int | None:
        if not self._keeps_bases or not _is_proved(vertex):
            return None
        basic, columns, first = vertex.basic, self._program.matrix.shape[1], vertex.basic < len(self._first)
        values = linalg.splu(self._with_rows[:, basic]).solve(self._targets.toarray())
        first_step = np.zeros((self.problem.rows, values.shape[1]))
        first_step[self._first[basic[first]]] = values[first]
        # A row's own variable must be zero. Parameters are never negative, so a test with no negative entry must pass.
        tests = np.vstack([values, -values[basic >= columns]])
        tests = np.vstack([tests[(tests * self._sizes).min(axis=1) < -FEASIBLE / 10], np.zeros(values.shape[1])])
        self._keeps_bases = self._bases.add(tests, first_step.T)
        return len(self._bases.tests) - 1 if self._keeps_bases else None

    @cached_property
    def _with_rows(self) -> sparse.csc_array:
        """The matrix as HiGHS sees it, with a column for each row's own variable."""
        matrix = self._program.coarse
        return sparse.hstack([matrix, sparse.eye_array(matrix.shape[0])], format="csc")


def _is_proved(vertex: Vertex) -> bool:
    return vertex.margin > _PROOF * vertex.error


def _reward_terms(problem: Problem, steps: int, terminal: np.ndarray, variables: int) -> np.ndarray:
    """[3, variables]: the rewards, the terminal values and the change. Added up, a penalty would swallow the rest."""
    weights, terms, size = (problem.discount or 1.0) ** np.arange(steps + 1), np.zeros((3, variables)), problem.rows
    terms[0, : steps * size] = (weights[:-1, None] * problem.r_by_step.reshape(-1, size)).ravel()
    terms[1, (steps - 1) * size : steps * size] = weights[-1] * expected(problem.P_by_step[-1], terminal).ravel()
    terms[2] = _CHANGE * fluid.fine_reward(problem) * np.random.default_rng(0).random(variables)
    return terms
