"""What the chain under a single-arm policy says about guarantees and about how long to simulate."""

from dataclasses import dataclass

import numpy as np

from rbjax.problems.model import Problem
from rbjax.relaxation.chains import Factored, mixing_time, periods, under


@dataclass(frozen=True)
class Diagnostics:
    """`settling_time` is the mixing time or, where there is none, the like for the lazy chain."""

    unichain: bool
    aperiodic: bool
    mixing_time: int | None
    settling_time: int | None

    @property
    def warning(self) -> str | None:
        faults = ["multichain"] * (not self.unichain) + ["periodic"] * (not self.aperiodic)
        if not faults:
            return None
        return (
            f"The chain under the single-arm policy is {' and '.join(faults)}, so the ID policy's "
            "O(1/√N) guarantee does not hold and results may depend on the start."
        )


def diagnose(problem: Problem, policy: np.ndarray) -> Diagnostics:
    """Over all kinds of arm: whether each is unichain and aperiodic, and the longest mixing time."""
    chains = under(policy.reshape(problem.shape), problem.P)[problem.fractions > 0]
    factored = Factored.of(chains)
    unichain, aperiodic = bool(factored.unichain.all()), bool((periods(chains, factored.classes) == 1).all())
    limit = factored.stationary()[:, None] if unichain else factored.limit()
    settling = mixing_time(chains if aperiodic else (chains + np.eye(problem.states)) / 2, limit)
    return Diagnostics(unichain, aperiodic, settling if unichain and aperiodic else None, settling)
