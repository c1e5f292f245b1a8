"""A model that was estimated from a log."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rbjax.errors import seed_number, whole_number
from rbjax.logs.posterior import Posterior
from rbjax.problems import validation
from rbjax.problems.model import Problem
from rbjax.problems.names import name_of
from rbjax.problems.observed import as_stated

_MOST_SAMPLES, _MOST_LINES = 10**5, 24


@dataclass(frozen=True, repr=False, eq=False)
class Logged:
    """What `from_log` found.

    Attributes:
        problem: The estimate: each chance is its posterior mean.
        counts: [S, A, S], or [M, S, A, S] with a population: how often each move was seen.
        arms: How many the log has.
        lines: How many rows it has.
        gaps: How often an arm's next row was not one step later, and so made no move.
        period: How long one step is, such as `7 days`, if the log has steps.

    Example:
        >>> import pandas
        >>> log = pandas.DataFrame({"arm": "Ann", "step": range(6), "state": [0, 0, 1, 1, 1, 0]})
        >>> rbjax.from_log(log.assign(action=[0, 1, 0, 1, 0, 0]), budget=1).moves.tolist()
        [[[1, 1], [2, 1]]]
    """

    problem: Problem
    counts: np.ndarray
    arms: int
    lines: int
    gaps: int
    period: str | None
    _posterior: Posterior = field(kw_only=True)

    @property
    def moves(self) -> np.ndarray:
        """[S, A], or [M, S, A]: how many moves each row of the model rests on."""
        return self.counts.sum(axis=-1)

    @property
    def strengths(self) -> np.ndarray:
        """[S, A]: for how many moves each row's prior counts. Among individuals that are alike, it is high."""
        return self._posterior.strengths.reshape(self.counts.shape[-3:-1])

    def sample(self, count: int, seed: int = 0) -> list[Problem]:
        """So many problems that could be the truth: their transitions are drawn from the posterior.

        Each has its number as the parameter `draw`, and does not depend on `count`.
        """
        count, seed = whole_number("count", count, 1, _MOST_SAMPLES), seed_number(seed)
        validation.require_size(f"A sample of {count:,} models", count * self.problem.timetable.P.size)
        draws = (self._posterior.draw(np.random.default_rng([seed, number])) for number in range(count))
        problems = (self.problem.replace(transitions=each.reshape(self.counts.shape), axes="sas") for each in draws)
        return [each.loaded_with({"draw": number}) for number, each in enumerate(problems)]

    def to_dict(self) -> dict[str, Any]:
        """The summary, as `--json` prints it. It has one of the `rows` for each state and action."""
        problem = as_stated(self.problem)
        moves, rows = self.moves.reshape(problem.shape), []
        for state, action in np.ndindex(problem.shape[1:]):
            own = moves[:, state, action]
            labels = {"state": name_of(problem.state_names, state), "action": name_of(problem.action_names, action)}
            counts = {"moves": int(own.sum()), "median": float(np.median(own)), "kinds_without": int((own == 0).sum())}
            rows.append(labels | counts | {"strength": float(self.strengths[state, action])})
        sizes = {"arms": self.arms, "kinds": problem.types, "lines": self.lines, "moves": int(moves.sum())}
        return sizes | {"gaps": self.gaps, "period": self.period, "rows": rows}

    def __repr__(self) -> str:
        found = self.to_dict()
        steps = f" Moves are {self.period} apart, and {self.gaps:,} longer gaps made none." if self.period else ""
        lines = [repr(self.problem), f"{self.lines:,} rows of {self.arms:,} arms show {found['moves']:,} moves.{steps}"]
        for row in found["rows"][:_MOST_LINES]:
            kinds = f", a median of {row['median']:g} for each kind, and none for {row['kinds_without']:,}"
            prior = f"; the prior counts for {row['strength']:.3g}"
            more = kinds * (found["kinds"] > 1) + prior * self.problem.has_individuals
            lines.append(f"  {row['state']}, {row['action']}: {row['moves']:,} moves{more}")
        return "\n".join(lines + ["  ..."] * (len(found["rows"]) > _MOST_LINES))
