"""The ID policy's constant, lim √N·gap, by simulating its limit at N = ∞. docs/limit.md derives it."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from rbjax import programs, startup
from rbjax.engines.setup import Setup
from rbjax.errors import InputError, real_number, seed_number
from rbjax.estimation import memory
from rbjax.estimation.estimates import Estimate, estimate
from rbjax.estimation.samples import DRIFT_LEVEL
from rbjax.objectives.choice import setup_for
from rbjax.objectives.lengths import default_burn_in, diagnostics
from rbjax.policies.id import ID
from rbjax.problems.model import Problem, require_long_run, require_problem
from rbjax.theory import limit_kernel, limit_model
from rbjax.theory.limit_kernel import LimitModel
from rbjax.theory.limit_model import BindingLimits

MAX_WORK = 1e11
_LANES, _WINDOWS = 96, 8
_FIRST_CELLS, _MOST_CELLS = 32, 1024
_MOST_ENTRIES = 10**8
_WORK_PER_CALL = 1e9
_ROUNDING = 2.0**-22  # Two last digits of a float32. It also covers the rare cuts that lie before the tail.
_TOO_MUCH_MEMORY = 3.0  # In standard errors.


@dataclass(frozen=True, repr=False)
class Limit:
    """What `limit` found.

    Attributes:
        problem: The problem's name.
        constant: lim √N·gap. Its error bar covers chance, the size of the cells, and rounding.
        precision: `reached`, or `capped` if `max_work` or the limit of rounding came before `rel_error`.
        cells: How many the tail was cut into, or 0 if no budget binds.
        replications: How many independent runs were made.
        burn_in: The steps of each before measuring.
        steps: The measured steps of each.

    Example:
        >>> rbjax.limit(rbjax.instances.adherence(alpha=1)).constant.mean
        0.0
    """

    problem: str
    constant: Estimate
    precision: str = "reached"
    cells: int = 0
    replications: int = 0
    burn_in: int = 0
    steps: int = 0

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return vars(self) | {"constant": self.constant.mean, "constant_se": self.constant.se}

    def __repr__(self) -> str:
        title = f"lim √N·gap of id on {self.problem}"
        if not self.cells:
            return f"{title}: 0, since no budget binds"
        run = f"{self.replications:,} × ({self.burn_in:,} + {self.steps:,} steps) on {self.cells} cells"
        return f"{title}: {self.constant} (a 95% interval)\n  {run}; precision {self.precision}"


class _Effort(NamedTuple):
    """The size of one attempt. It measures `_WINDOWS` windows of `window` steps."""

    cells: int
    burn_in: int
    window: int
    entries_per_cell: int
    work_per_entry: float

    @property
    def steps(self) -> int:
        return self.burn_in + _WINDOWS * self.window

    @property
    def entries(self) -> int:
        """The numbers that one step works out."""
        return self.cells * self.entries_per_cell

    @property
    def work(self) -> float:
        return self.entries * self.work_per_entry * self.steps


class _Attempt(NamedTuple):
    """The constant with its error from chance alone, its other errors, and whether the runs settled."""

    constant: Estimate
    cell_error: float
    rounding_error: float
    settled: bool

    @property
    def overall(self) -> Estimate:
        """With all three errors."""
        return replace(self.constant, se=math.hypot(self.constant.se, self.cell_error, self.rounding_error))


def limit(
    problem: Problem, *, rel_error: float = 0.005, unvisited: str = "return", seed: int = 0, max_work: float = MAX_WORK
) -> Limit:
    """The constant C in the ID policy's gap ≈ C/√N. It is an error if the policy lacks its guarantee.

    Args:
        problem: The arms and their budgets.
        rel_error: Works on until the 95% interval is within this share of the constant.
        unvisited: `return` or `uniform`: the single-arm policy in states that the LP never visits.
        seed: Decides every random draw.
        max_work: The cap on the work of one attempt, in the unit of `simulate`.

    Returns:
        The constant with its error bar. It is zero if no budget binds.

    Example:
        >>> round(rbjax.limit(rbjax.load("three-state")).constant.mean, 2)
        0.05
    """
    rel_error = real_number("rel_error", rel_error, 0, 1, ends="()")
    max_work = real_number("max_work", max_work, 0, 1e30, ends="()")
    require_long_run(require_problem(problem), "limit", "Leave that out, or estimate the constant by study.")
    startup.local_devices()
    setup = setup_for(problem.with_budget_per_arm().in_the_long_run(), ID(unvisited=unvisited))
    return limit_of(setup, rel_error, seed_number(seed), max_work)


def limit_of(setup: Setup, rel_error: float, seed: int, max_work: float) -> Limit:
    """The same for the ID policy's setup. It refuses a problem whose first attempt would pass `max_work`."""
    name, limits = setup.problem.name, limit_model.binding_limits(setup)
    if warning := setup.derived(diagnostics).warning:
        raise InputError(f"{name} has no limit of √N·gap to compute. {warning} Use study instead.")
    if not len(limits.refusals):
        return Limit(name, Estimate(0.0, 0.0, _LANES - 1))
    effort = _first_effort(setup, limits, max_work)
    while True:
        attempt = _attempt(setup, limits, effort, seed)
        reached = attempt.settled and attempt.overall.half_width <= rel_error * abs(attempt.constant.mean)
        if reached or (larger := _next_effort(effort, attempt, rel_error, max_work)) is None:
            break
        effort = larger
    if not attempt.settled:
        raise InputError(f"The limit of {name} has not settled after {effort.burn_in:,} steps. Raise max_work.")
    precision = "reached" if reached else "capped"
    return Limit(name, attempt.overall, precision, effort.cells, _LANES, effort.burn_in, _WINDOWS * effort.window)


def _first_effort(setup: Setup, limits: BindingLimits, max_work: float) -> _Effort:
    problem = setup.problem
    if (burn_in := default_burn_in(setup, 1)) is None:
        raise InputError(f"The single-arm chain of {problem.name} mixes too slowly for its limit to be found.")
    columns = (1 + len(set(limits.refusals))) * (problem.states + 1)
    entries_per_cell, work_per_entry = _LANES * 2 * problem.types * columns, 1 + problem.states / 32
    window = max(burn_in // 2, 500) // _WINDOWS
    effort = _Effort(_FIRST_CELLS, max(burn_in // 2, 100), window, entries_per_cell, work_per_entry)
    if effort.work > max_work or effort.entries > _MOST_ENTRIES:
        raise InputError(
            f"The limit of {problem.name} needs a work of {effort.work:.1g} (max_work is {max_work:g}) and "
            f"{effort.entries:.1g} numbers (the limit is {_MOST_ENTRIES:.0g}). Raise max_work, or use fewer kinds of "
            "arm, or estimate it by study."
        )
    return effort


def _next_effort(effort: _Effort, attempt: _Attempt, rel_error: float, max_work: float) -> _Effort | None:
    """Spends on whichever error is too large. None if nothing more can be afforded, or would help."""
    # The standard error to aim for, with a little to spare.
    target = max(0.45 * rel_error * abs(attempt.constant.mean), attempt.overall.se / 30)
    if not attempt.settled:
        wanted = effort._replace(burn_in=4 * effort.burn_in, window=max(effort.window, effort.burn_in // 2))
    elif attempt.rounding_error > 2 * math.hypot(attempt.constant.se, attempt.cell_error):
        return None
    elif attempt.cell_error > target / 2 and effort.cells < _MOST_CELLS:
        wanted = effort._replace(cells=2 * effort.cells)
    else:
        growth = max(1.3 * (attempt.constant.se / target) ** 2, 1.5)
        spare_steps = max_work / effort.work * effort.steps - effort.burn_in
        wanted = effort._replace(window=int(min(growth * effort.window, spare_steps / _WINDOWS)))
        if wanted.window < 1.4 * effort.window:
            return None
    return wanted if wanted.work <= max_work and wanted.entries <= _MOST_ENTRIES else None


def _attempt(setup: Setup, limits: BindingLimits, effort: _Effort, seed: int) -> _Attempt:
    model = limit_model.model(setup, limits, effort.cells)
    losses, controls = _simulate(setup, model, effort, seed)
    # The error falls as 1/cells², so each pair of levels extrapolates it away. The two results show what is left.
    finest, coarser = np.moveaxis((4 * losses[..., :-1] - losses[..., 1:]) / 3, -1, 0)
    constant = estimate(finest.mean(axis=1), controls.mean(axis=1))
    rounding = _rounding_error(setup, model, constant.mean)
    early, late = slice(_WINDOWS // 4), slice(_WINDOWS // 4, None)
    drift = estimate(*(each[:, early].mean(axis=1) - each[:, late].mean(axis=1) for each in (finest, controls)))
    drift = drift.no_surer_than(rounding)
    score = memory.score(finest, [effort.window] * _WINDOWS, effort.burn_in / 2, offsets_allowed=False)
    settled = not drift.differs_from_zero(DRIFT_LEVEL) and score < _TOO_MUCH_MEMORY
    return _Attempt(constant, abs(float((finest - coarser).mean())) / 2, rounding, settled)


def _rounding_error(setup: Setup, model: LimitModel, constant: float) -> float:
    """No length of run averages it away, since the tables are rounded too. A slow chain compounds their error."""
    settling_time = setup.derived(diagnostics).settling_time or 1
    return _ROUNDING * (limit_model.stake(setup, model) + settling_time * abs(constant))


def _simulate(setup: Setup, model: LimitModel, effort: _Effort, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean loss [lanes, windows, levels], and the means of controls [lanes, windows, p] that have mean zero."""
    kinds, codes, _ = model.bulk.chain.shape
    shapes = ((kinds, _LANES, codes), (kinds, _LANES, len(model.tail.widths), setup.problem.states))
    state = limit_kernel.Fluctuations(*(np.zeros(shape, model.bulk.chain.dtype) for shape in shapes))
    key = jax.random.wrap_key_data(jnp.asarray(np.random.SeedSequence(seed).generate_state(2)), impl="threefry2x32")
    longest, clock, sums = max(1, int(_WORK_PER_CALL / effort.entries)), 0, []
    for steps in [effort.burn_in, *[effort.window] * _WINDOWS]:
        parts = []
        for first in range(clock, clock + steps, longest):
            span = (np.int32(first), np.int32(min(longest, clock + steps - first)))
            state, totals = programs.run(limit_kernel.advance, state, model, key, *span)
            parts.append(jax.device_get(totals))
        clock += steps
        sums.append([np.sum(each, axis=0) for each in zip(*parts, strict=True)])
    losses, hinges = (np.stack(each, axis=1) / effort.window for each in zip(*sums[1:], strict=True))
    knots = model.knots.astype(float)
    means = np.exp(-(knots**2) / 2) / math.sqrt(2 * math.pi) - knots * special.ndtr(-knots)
    # Under `exactly` the second load is the first's opposite, so it adds nothing.
    controls = (hinges - means)[:, :, : 1 if setup.problem.spends_exactly else None]
    return losses, controls.reshape(_LANES, _WINDOWS, -1)[..., : _LANES // 16]
