"""The end components of an arm: the largest sets of states in which some policy can keep it moving for ever.

Whatever a policy does, an arm ends up in one of them, using only the actions that stay inside. So the long-run reward
depends on those actions alone. If an arm has one end component, the best long-run reward does not depend on where it
starts (de Alfaro, *Formal Verification of Probabilistic Systems*, 1997).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph


class EndComponents(NamedTuple):
    """`staying` [M, S, A] marks the actions that stay inside a component. `counts` [M] is the number of components."""

    staying: np.ndarray
    counts: np.ndarray


def end_components(transitions: np.ndarray) -> EndComponents:
    """Drops the actions that can leave their strongly connected component, again and again until none can."""
    kinds, states, actions, _ = transitions.shape
    if transitions.all():
        return EndComponents(np.ones((kinds, states, actions), bool), np.ones(kinds, int))
    rows, targets = np.nonzero(transitions.reshape(-1, states))
    targets += rows // (states * actions) * states
    staying = np.ones(kinds * states * actions, bool)
    while True:
        graph = sparse.coo_array((np.ones(len(rows)), (rows // actions, targets)), shape=(kinds * states,) * 2)
        labels = csgraph.connected_components(graph, connection="strong")[1]
        leaving = labels[rows // actions] != labels[targets]
        if not leaving.any():
            break
        staying[rows[leaving]] = False
        rows, targets = rows[staying[rows]], targets[staying[rows]]
    inside = np.unique(rows // actions)
    one_state_of_each = inside[np.unique(labels[inside], return_index=True)[1]]
    counts = np.bincount(one_state_of_each // states, minlength=kinds)
    return EndComponents(staying.reshape(kinds, states, actions), counts)
