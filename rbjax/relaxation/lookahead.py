"""The fluid LP over a few steps from given shares of arms, solved again and again.

Its solution is piecewise linear in its *parameters*: the shares and the budgets. A basis that was once optimal stays so
wherever it is feasible, so HiGHS is called only where none of the bases that it has found will do. A tiny fixed change
to the rewards makes the optimum unique, so that the answer does not depend on which bases are known.
"""

import threading
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from rbjax.errors import InputError
from rbjax.memo import ByContent
from rbjax.problems.model import Problem
from rbjax.relaxation import fluid

MAX_ENTRIES = 10**6
_REWARD_SCALE = 1e4  # Makes HiGHS's finest tolerance fine enough to see the change.
_CHANGE = 1e-7
_LARGEST_REWARD = 1e3  # In ordinary ones. A penalty of this size is as good as any.
FEASIBLE = 1e-13
_KEPT_ENTRIES = 2 * 10**6
_RECENT = 12
_COMMON_ENTRIES = 15_000
_PILOT_ARMS = (10**6, 10**4, 10**3, 300, 100, 30)
_PILOT_LANES, _PILOT_STEPS = 128, 12


class CommonBases(NamedTuple):
    """Basis b is optimal where `tests[b]`·parameters ≥ 0, and its first step is then parameters·`first_steps[b]`."""

    tests: np.ndarray
    first_steps: np.ndarray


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


class Lookahead(ByContent):
    """The LP of one problem over `steps` steps, which ends with the values `terminal` [M, S]."""

    def __init__(self, problem: Problem, steps: int, terminal: np.ndarray) -> None:
        if (entries := steps * int(np.count_nonzero(problem.P))) > MAX_ENTRIES:
            raise InputError(
                f"An LP over {steps:,} steps of {problem.name} has {entries:,} entries, and the limit is "
                f"{MAX_ENTRIES:,}. Use a shorter lookahead, or fewer kinds of arm."
            )
        super().__init__(
            problem.P,
            problem.r,
            problem.c,
            problem.spends_exactly,
            problem.reward_size,
            steps,
            terminal,
            problem.discount or 1,
        )
        self._first, self.problem, self._ending = problem.r.size, problem, (steps, terminal)
        self._matrix, self._targets = fluid.constraints(problem, steps)
        self._with_rows = sparse.hstack([self._matrix, sparse.eye_array(self._matrix.shape[0])], format="csc")
        self._solver = fluid.solver(self._matrix, _objective(problem, steps, terminal, self._matrix.shape[1]))
        self._bases, self._lock = _Bases(self._targets.shape[1]), threading.Lock()
        self._keeps_bases = np.prod(self._targets.shape) <= _KEPT_ENTRIES // 100

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A solver cannot be copied, so a copy is made afresh."""
        return type(self), (self.problem, *self._ending)

    def first_steps(self, parameters: np.ndarray) -> np.ndarray:
        """[lanes, M·S·A]: the best first step from `parameters` [lanes, M·S + K], the shares and the budgets."""
        steps, waiting, bases = np.zeros((len(parameters), self._first)), np.arange(len(parameters)), self._bases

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
                    steps[lane] = self.solve(parameters[lane])
                    known = self._keep_basis()
                else:
                    steps[lane] = parameters[lane] @ bases.first_steps[known]
                    bases.use(known)
                if known is not None and len(waiting):
                    waiting = serve(known)
        return steps

    def common_bases(self, shares: np.ndarray) -> CommonBases | None:
        """Those that a short pilot run from `shares` [M·S] meets, at ever fewer arms while they are few enough."""
        problem, rng, found = self.problem, np.random.default_rng(0), None
        budgets, shares = np.tile(problem.budgets_per_arm, (_PILOT_LANES, 1)), np.tile(shares, (_PILOT_LANES, 1))
        for arms in _PILOT_ARMS:
            for _ in range(_PILOT_STEPS):
                shares = rng.multinomial(arms, shares / shares.sum(axis=1, keepdims=True)) / arms
                plans = self.first_steps(np.hstack([shares, budgets])).reshape(-1, *problem.r.shape)
                tests = self._bases.tests
                longest = max(map(len, tests), default=0)
                if not 0 < len(tests) * longest * self._targets.shape[1] <= _COMMON_ENTRIES or np.isnan(plans).any():
                    return found
                shares = np.einsum("lmsa,msat->lmt", np.maximum(plans, 0), problem.P).reshape(shares.shape)
            padded = [np.pad(each, [(0, longest - len(each)), (0, 0)]) for each in tests]
            found = CommonBases(np.stack(padded), np.stack(self._bases.first_steps))
        return found

    def solve(self, parameters: np.ndarray) -> np.ndarray:
        """The same for one lane, by HiGHS from its last basis."""
        solver = self._solver
        fluid.set_targets(solver, self._targets @ parameters)
        for _ in range(2):
            solver.run()
            if fluid.is_solved(solver):
                return np.array(solver.getSolution().col_value[: self._first])
            solver.clearSolver()
        # The rule's checks then report counts that do not add up.
        return np.full(self._first, np.nan)

    def _keep_basis(self) -> int | None:
        if not self._keeps_bases or not fluid.is_solved(self._solver):
            return None
        basic, columns = self._solver.getBasicVariables()[1], self._matrix.shape[1]
        basic = np.where(basic < 0, columns - 1 - basic, basic)
        values = linalg.splu(self._with_rows[:, basic]).solve(self._targets.toarray())
        first_step = np.zeros((self._first, values.shape[1]))
        first_step[basic[basic < self._first]] = values[basic < self._first]
        # A row's own variable must be zero. Parameters are never negative, so a test with no negative entry must pass.
        tests = np.vstack([values, -values[basic >= columns]])
        tests = np.vstack([tests[tests.min(axis=1) < -FEASIBLE / 10], np.zeros(values.shape[1])])
        self._keeps_bases = self._bases.add(tests, first_step.T)
        return len(self._bases.tests) - 1 if self._keeps_bases else None


def _objective(problem: Problem, steps: int, terminal: np.ndarray, variables: int) -> np.ndarray:
    size = problem.reward_size or 1.0
    rewards = np.tile(np.clip(problem.r / size, -_LARGEST_REWARD, _LARGEST_REWARD), (steps, 1, 1, 1))
    ending = np.clip(terminal / size, -(_LARGEST_REWARD**2), _LARGEST_REWARD**2)
    discount = problem.discount or 1.0
    rewards[-1] += discount * np.einsum("msat,mt->msa", problem.P, ending)
    rewards *= (discount ** np.arange(steps))[:, None, None, None]
    changed = rewards.ravel() + _CHANGE * np.random.default_rng(0).random(rewards.size)
    return np.pad(_REWARD_SCALE * changed, (0, variables - rewards.size))
