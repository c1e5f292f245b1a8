"""The N at which one more row would settle a law that is unclear."""

import math
from typing import NamedTuple

import numpy as np

from rbjax.estimation import laws
from rbjax.estimation.laws import Points

_ROUND_SIZES = np.outer(10 ** np.arange(1, 10), [1, 3]).ravel()[:-1]  # 10, 30, 100, …, 10⁹.


class Advice(NamedTuple):
    """The N to add, if any would help, and whether the law likely `needs_more` than that one row."""

    settling_arms: float = math.nan
    needs_more: bool = False


def advice(points: Points, own: Points, known: str | None, possible: range) -> Advice:
    """The nearest `possible` N at which the law would be named, if the gap there were as the likeliest law has it.

    If no single N is enough, it is the one that would help most. `own` are the points of the study's own rows.
    """
    if len(own.arms) < laws.FEWEST_POINTS:
        return Advice(next((arms for arms in _for_another_point(own) if arms in possible), math.nan), needs_more=True)
    sizes, chances = [arms for arms in _worth_trying(points, own.arms) if arms in possible], {}
    for arms, gap in zip(sizes, laws.likeliest_gaps(points, np.array(sizes, float), known), strict=True):
        # One more upper limit says little.
        if gap > laws.CEILING * (error := _likely_error(points, arms)):
            more = points._replace(
                arms=np.r_[points.arms, arms], gaps=np.r_[points.gaps, gap], errors=np.r_[points.errors, error]
            )
            if (found := laws.find_law(more, known)).law != laws.UNCLEAR:
                return Advice(arms)
            chances[arms] = found.chance
    return Advice(max(chances, key=chances.__getitem__, default=math.nan), needs_more=True)


def _for_another_point(points: Points) -> list[int]:
    """Where there are too few to foresee anything: a larger N, or a smaller one if the gap vanishes."""
    if not (sizes := sorted([*points.arms, *points.ceiling_arms])):
        return []
    larger = [] if len(points.ceilings) else _above(sizes[-1])
    between = [_half_way(*points.arms)] if len(points.arms) == 2 else []
    return [arms for arms in [*larger, *between, *_below(sizes[0])] if arms not in sizes]


def _worth_trying(points: Points, own_arms: np.ndarray) -> list[int]:
    """Larger N, up to where the gap vanishes. Then one between the last two points, and one before the first."""
    first, *_, last = own_arms
    vanished = points.ceiling_arms[points.ceiling_arms > last].min(initial=np.inf)
    larger = [arms for arms in _above(last) if arms < vanished]
    between = [_half_way(last, vanished)] if vanished < np.inf else []
    sizes = [*(larger or between), _half_way(own_arms[-2], last), *_below(first)[:1]]
    return [arms for arms in sizes if arms not in (*points.arms, *points.ceiling_arms)]


def _above(arms: float) -> list[int]:
    """The round N that are well above this one, the nearest first."""
    return [int(size) for size in _ROUND_SIZES if size >= 2 * arms]


def _below(arms: float) -> list[int]:
    """Likewise."""
    return [int(size) for size in _ROUND_SIZES[::-1] if size <= arms / 2]


def _half_way(smaller: float, larger: float) -> int:
    return round(float(f"{(smaller + larger) / 2:.2g}"))


def _likely_error(points: Points, arms: float) -> float:
    """With as many replications as the rows nearby have. Errors fall as 1/√N."""
    sizes, errors = np.r_[points.arms, points.ceiling_arms], np.r_[points.errors, points.ceilings / laws.CEILING]
    order = np.argsort(sizes)
    return math.exp(np.interp(math.log(arms), np.log(sizes[order]), np.log(errors * sizes**0.5)[order])) / arms**0.5
