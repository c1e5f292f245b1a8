"""The simplex method of HiGHS, made to weigh rewards of any sizes against each other.

HiGHS works to ten digits, so beside a penalty it cannot see the ordinary rewards. But taking any multiples of the
equations off the objective leaves the optimum where it is. With the duals of one solve as those multiples, what is left
is the reduced costs, and all that is still undecided is small. So they are worked out exactly, magnified, and given to
HiGHS as its next objective. This is known as iterative refinement.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

SMALLEST_ENTRY = 1e-12  # HiGHS takes anything less for zero.
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",
    "small_matrix_value": SMALLEST_ENTRY,
    "primal_feasibility_tolerance": 1e-10,
    "dual_feasibility_tolerance": 1e-10,
}
_FIRST_CAP, _LATER_CAP = 1e5, 1e9  # On the costs that HiGHS is given.
_MOST_ROUNDS, _MOST_MAGNIFICATION = 12, 1e12
_PIVOTS_PER_ROW = 20  # A limit on time would make results depend on the machine.
_DEVEX = 1
_MISS = 4e-15  # How far rounding alone leaves an equation from its target.
_EPSILON = np.finfo(float).eps


class Way(NamedTuple):
    """How to solve: with these `options` of HiGHS, and the targets `magnified`, which makes its tolerance finer."""

    options: dict[str, Any]
    magnified: float = 1.0
    largest_first: bool = False


_UNSCALED, _PRIMAL = {"simplex_scale_strategy": 0}, {"simplex_strategy": 4}
# Where one fails, as it can on rows with chances of very different sizes, the next is tried.
WAYS = (
    Way(_UNSCALED, magnified=2.0**10),
    Way(_UNSCALED | _PRIMAL, magnified=2.0**10, largest_first=True),
    Way({"presolve": "on"}, largest_first=True),
    Way(_PRIMAL, largest_first=True),
    Way({"solver": "ipm", "ipm_iteration_limit": 200}, largest_first=True),
)


class Program(NamedTuple):
    """Maximise rewards·v over v ≥ 0 with `matrix`·v = targets. The rewards are the exact sum of `terms` [count, v].

    HiGHS is given the `coarse` matrix, which has no entry below `SMALLEST_ENTRY`, and rewards in the `unit` of an
    ordinary one. A poor unit costs only time.
    """

    matrix: sparse.csc_array
    coarse: sparse.csc_array
    terms: np.ndarray
    unit: float


class Vertex(NamedTuple):
    """A solution, with its `basic` variables. A row's own variable is numbered after those of the columns.

    It is optimal for rewards that differ by at most `error` from the true ones. For those, any other variable would
    lose at least `margin`.
    """

    values: np.ndarray
    duals: np.ndarray
    basic: np.ndarray
    error: float
    margin: float


class Simplex:
    """Solves a program in one way, for one set of targets after another. Each solve starts from the last basis."""

    def __init__(self, program: Program, way: Way) -> None:
        import highspy

        self._program, self._way = program, way
        self._highs: Any = highspy.Highs()
        matrix, (rows, columns) = program.coarse, program.matrix.shape
        for name, value in (_OPTIONS | way.options | {"simplex_iteration_limit": _PIVOTS_PER_ROW * rows + 200}).items():
            self._highs.setOptionValue(name, value)
        self._transposed, self._largest_column = program.matrix.T, abs(matrix).sum(axis=0).max()
        self._costs, self._given = -program.terms.sum(axis=0), np.zeros(columns)
        self._first_duals = list[np.ndarray]()
        self._begin_with(self._costs)
        none, zeros = np.zeros(0, np.int32), np.zeros(rows)
        self._highs.addRows(rows, zeros, zeros, 0, zeros.astype(np.int32), none, np.zeros(0))
        entries = (matrix.nnz, matrix.indptr[:-1].astype(np.int32), matrix.indices.astype(np.int32), matrix.data)
        self._highs.addCols(columns, self._given, self._given, np.full(columns, np.inf), *entries)

    @property
    def status(self) -> str:
        """What HiGHS said of its last run."""
        return str(self._highs.modelStatusToString(self._highs.getModelStatus()))

    def start_from(self, is_basic: np.ndarray, duals: np.ndarray) -> None:
        """Has it begin at a basis, marked among the columns and then the rows, that is optimal at these `duals`."""
        import highspy

        basis, status, columns = highspy.HighsBasis(), highspy.HighsBasisStatus, len(self._costs)
        marks = [status.kBasic if each else status.kLower for each in is_basic]
        basis.col_status, basis.row_status, basis.alien = marks[:columns], marks[columns:], False
        self._highs.setBasis(basis)
        # The usual rule would begin with a solve for every row.
        self._highs.setOptionValue("simplex_dual_edge_weight_strategy", _DEVEX)
        self._first_duals = [duals]
        self._begin_with(np.maximum(_reduced_costs(self._program, [duals]), 0))

    def _begin_with(self, costs: np.ndarray) -> None:
        self._scale = max(self._way.largest_first * np.abs(costs).max(), self._program.unit)
        self._first_costs = np.clip(costs / self._scale, -_FIRST_CAP, _FIRST_CAP)

    def vertices(self, targets: np.ndarray) -> Iterator[Vertex]:
        """Ever more accurate solutions. They end early if HiGHS fails."""
        highs, targets = self._highs, self._way.magnified * targets
        highs.changeRowsBounds(len(targets), np.arange(len(targets), dtype=np.int32), targets, targets)
        costs, scale, duals = self._first_costs, self._scale, list(self._first_duals)
        for _ in range(_MOST_ROUNDS):
            if (solution := self._solution(costs, targets)) is None:
                return
            basic = self._basic()
            duals.append(-scale * solution[1])
            found = (solution[0] / self._way.magnified, np.sum(duals, axis=0), basic)
            if len(duals) == 1:
                # Plain floats are nearly always enough, and are much quicker.
                rounding = _EPSILON * self._largest_column * np.abs(duals[0]).max()
                error, margin = _judged(self._costs + self._transposed @ duals[0], basic)
                yield Vertex(*found, error + rounding, margin)
            reduced = _reduced_costs(self._program, duals)
            yield (vertex := Vertex(*found, *_judged(reduced, basic)))
            scale = max(vertex.error, scale / _MOST_MAGNIFICATION)
            costs = np.minimum(reduced, _LATER_CAP * scale) / scale

    def _solution(self, costs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The values and the duals, or None if HiGHS finds no optimum."""
        for is_fresh in (False, True):
            if not self._run(costs):
                return None
            solution = self._highs.getSolution()
            values = np.array(solution.col_value)
            if is_fresh or np.abs(self._program.coarse @ values - targets).max() <= _MISS * self._way.magnified:
                break
            # Its factors hold the rounding errors of earlier pivots. This has it make them again.
            self._highs.setBasis(self._highs.getBasis())
        return values, np.array(solution.row_dual)

    def _basic(self) -> np.ndarray:
        if self._way.options.keys() & {"solver", "presolve"}:
            # The quicker call below crashes unless HiGHS's own simplex method ran last.
            basis = self._highs.getBasis()
            return np.flatnonzero([status.name == "kBasic" for status in (*basis.col_status, *basis.row_status)])
        basic = self._highs.getBasicVariables()[1]
        return np.where(basic < 0, len(self._costs) - 1 - basic, basic)

    def _run(self, costs: np.ndarray) -> bool:
        """Whether it found an optimum."""
        highs = self._highs
        if costs is not self._given:
            highs.changeColsCost(len(costs), np.arange(len(costs), dtype=np.int32), costs)
            self._given = costs
        highs.run()
        return bool(highs.getModelStatus().name == "kOptimal")


def _judged(reduced: np.ndarray, basic: np.ndarray) -> tuple[float, float]:
    """The error and the margin of a basis that has these reduced costs."""
    is_basic = np.zeros(len(reduced), bool)
    is_basic[basic[basic < len(reduced)]] = True
    margin = float(reduced[~is_basic].min(initial=np.inf))
    return max(float(np.abs(reduced[is_basic]).max(initial=0)), -margin), margin


def _reduced_costs(program: Program, duals: list[np.ndarray]) -> np.ndarray:
    """At the sum of `duals`, with no rounding until the end: the product of two halves of floats is exact."""
    matrix = program.matrix
    factors = [half for each in duals for half in _halves(each[matrix.indices])]
    products = np.stack([entries * each for entries in _halves(matrix.data) for each in factors], axis=1)
    flat, ends = products.ravel().data, itertools.pairwise((products.shape[1] * matrix.indptr).tolist())
    pairs = zip((-program.terms.T).tolist(), ends, strict=True)
    return np.array([math.fsum(itertools.chain(own, flat[start:stop])) for own, (start, stop) in pairs])


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two numbers of at most 26 bits that add up to each value."""
    fractions, exponents = np.frexp(values)
    high = np.ldexp(np.round(np.ldexp(fractions, 26)), exponents - 26)
    return high, values - high
