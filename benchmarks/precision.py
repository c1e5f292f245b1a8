"""The time to an error bar: the limit at N = ∞, and what the controls with known means save."""

import math
from functools import partial
from unittest import mock

import rbjax
from benchmarks.rows import Row, seconds_of
from rbjax.estimation.samples import Samples


def limit():
    """It also prints how far each limit lies from the hybrid engine's value, in standard errors."""
    for seed in range(10):
        problem = rbjax.instances.dirichlet(3 + seed, seed, alpha=0.2, constraint=("exactly", "at_most")[seed % 2])
        found = {}
        ours = seconds_of(lambda problem=problem, found=found: found.update(limit=rbjax.limit(problem).constant))
        result, root = rbjax.simulate(problem, "id", 10**7, steps=400, replications=64), math.sqrt(10**7)
        constant, gap = found["limit"], result.gap
        score = (constant.mean - root * gap.mean) / math.hypot(constant.se, root * gap.se)
        as_precise = result.run_seconds * (root * gap.se / constant.se) ** 2
        yield Row(f"limit, dirichlet {seed} ({score:+.1f} s.e. off)", ours, "N = 1e7, as precise", as_precise, 1)


def _martingales_alone(samples):
    return [control for control in samples._informative if control.mix is not None]


def controls():
    """The time to ±0.1% at N = 10⁵, from the time and the error of 256 replications."""

    def seconds_needed(problem):
        result = rbjax.simulate(problem, "id", 10**5, replications=256)
        return result.run_seconds * (result.gap.half_width / result.gap.mean / 0.001) ** 2

    for name in ("three-state", "dirichlet", "no-sync-8", "adherence", "gilbert-elliott"):
        needed = partial(seconds_needed, rbjax.load(name))
        with mock.patch.object(Samples, "_usable", property(_martingales_alone)):
            without = needed()
        yield Row(name, needed(), "martingale controls alone", without, 4)
