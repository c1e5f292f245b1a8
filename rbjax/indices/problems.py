"""The Whittle indices of a problem's arms."""

import numpy as np

from rbjax.errors import InputError
from rbjax.indices.chains import Indices, explanation, whittle, whittle_indices
from rbjax.problems import beliefs
from rbjax.problems.beliefs import Hidden
from rbjax.problems.model import Problem, require_unchanging_arms

_ENTRIES_AT_ONCE = 10**7


def whittle_of(problem: Problem, discount: float = 1.0) -> Indices:
    """[S], or [M, S] with a population."""
    require_unchanging_arms(problem, "The Whittle index")
    if problem.hidden is None:
        return whittle(problem.transitions, problem.rewards, discount, axes="sas")
    values, breaking = _on_beliefs(problem.hidden, beliefs.ages_in(problem.states), discount)
    message = explanation(values, breaking, problem.given_shape[:-2], float(discount))
    if problem.available is not None:
        values[~problem.available[..., 1]] = -np.inf
    return Indices(problem.as_given(values), problem.as_given(breaking < 0), problem.as_given(breaking), message)


def _on_beliefs(hidden: Hidden, ages: int, discount: float) -> tuple[np.ndarray, np.ndarray]:
    """Each kind has its own chain, which ends only where it forgets. One that is cut short may lose its index."""
    if (lengths := hidden.ages_to_forget()).max() > beliefs.MOST_AGES:
        raise InputError(
            f"Kind {lengths.argmax()} takes over {beliefs.MOST_AGES:,} steps to forget what was seen, which is too "
            "long for its Whittle index. Use lp_index, with a horizon."
        )
    values, breaking = np.empty((len(lengths), 2 * ages + 1)), np.empty(len(lengths), int)
    for length in np.unique(lengths).tolist():
        alike, age = np.flatnonzero(lengths == length), np.arange(2 * ages) // 2
        own_states = np.r_[2 * np.minimum(age, length - 1) + np.arange(2 * ages) % 2, 2 * length]
        for kinds in np.array_split(alike, min(len(alike), 1 + 8 * len(alike) * length**2 // _ENTRIES_AT_ONCE)):
            chains = hidden.of_kinds(kinds).chains(length)
            # Old ages nearly tie, which would send every chain to high precision.
            found = whittle_indices(chains.P[0], chains.r[0], discount, "sas", few=0)
            values[kinds], breaking[kinds] = found.values[:, own_states], found.breaking_state
    return values, breaking
