"""Lists every outcome where the other modules draw one. Count vectors are rows, in lexicographic order."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

_IN_CACHE = 2**16
_NEGLIGIBLE = 1e-140  # A product of two smaller chances can be subnormal, which slows arithmetic a hundredfold.


def composition_count(total: int, parts: int) -> int:
    """How many vectors of `parts` counts have this total."""
    return math.comb(total + parts - 1, total)


def compositions(total: int, parts: int) -> np.ndarray:
    """All vectors of `parts` counts with this total."""
    return subsets(np.full((1, parts), total), total, total)[1]


def subsets(vectors: np.ndarray, least: Any, most: Any) -> tuple[np.ndarray, np.ndarray]:
    """Every vector below one of `vectors` whose total is in range: which one it is below, and the vector itself."""
    owner, taken = np.arange(len(vectors)), np.zeros((len(vectors), 0), int)
    least, most = np.broadcast_to(least, len(vectors)), np.broadcast_to(most, len(vectors))
    for column in range(vectors.shape[1]):
        so_far = taken.sum(axis=1)
        low = np.maximum(least[owner] - so_far - vectors[owner, column + 1 :].sum(axis=1), 0)
        options = np.maximum(np.minimum(vectors[owner, column], most[owner] - so_far) - low + 1, 0)
        parent = np.repeat(np.arange(len(owner)), options)
        value = low[parent] + np.arange(len(parent)) - (np.cumsum(options) - options)[parent]
        owner, taken = owner[parent], np.column_stack([taken[parent], value])
    return owner, taken


def ranks(*terms: np.ndarray) -> np.ndarray:
    """Where the sum of `terms` [..., parts] stands among the `compositions` of its total. The terms broadcast."""
    parts, total = terms[0].shape[-1], sum(int(term.sum(axis=-1).max()) for term in terms)
    tails = [np.cumsum(term[..., ::-1], axis=-1) for term in terms]
    places = np.full(np.broadcast_shapes(*(term.shape[:-1] for term in terms)), composition_count(total, parts) - 1)
    for length in range(1, parts):
        # A later vector first differs by leaving less for its last so many counts.
        later = np.array([math.comb(tail + length - 1, length) for tail in range(total + 1)])
        places -= later[sum(tail[..., length - 1] for tail in tails)]
    return places


def multinomial_laws(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """For each of `vectors`, which have one total, the law over `compositions` after each arm moves by `matrix`."""
    total = int(vectors[0].sum())
    return laws_by_total({total: vectors}, matrix)[total]


def laws_by_total(asked: Mapping[int, np.ndarray], matrix: np.ndarray) -> dict[int, np.ndarray]:
    """The same for vectors of several totals. Laws are built up one arm at a time, from their common beginnings."""
    layers, vectors = [], np.zeros((0, len(matrix)), int)
    for total in reversed(range(max(asked) + 1)):
        parents = len(vectors)
        vectors, places = np.unique(np.vstack([vectors, asked.get(total, vectors[:0])]), axis=0, return_inverse=True)
        last_arm = (vectors > 0).argmax(axis=1)
        layers.append((last_arm, *np.split(places.ravel(), [parents])))
        vectors = vectors - (np.arange(len(matrix)) == last_arm[:, None])
    found, before = {}, np.ones((1, 1))
    for total, (last_arm, parents_of_the_next, own) in enumerate(reversed(layers)):
        laws = _with_one_more(before, matrix, last_arm, total) if total else before
        if total in asked:
            found[total] = laws[own]
        before = laws[parents_of_the_next]
    return found


def _with_one_more(laws: np.ndarray, matrix: np.ndarray, rows: np.ndarray, total: int) -> np.ndarray:
    """Each of `laws`, after an arm that moves by its own one of the `rows` of `matrix` has made up the `total`."""
    outcomes, targets = matrix.shape[1], compositions(total, matrix.shape[1])
    # Adding an arm keeps the lexicographic order.
    places = np.nonzero(targets.T > 0)[1].reshape(outcomes, -1)
    sources, found = np.tile(np.arange(laws.shape[1]), outcomes), np.empty((len(laws), len(targets)))
    for row in np.unique(rows):
        adding = sparse.csr_array((np.repeat(matrix[row], laws.shape[1]), (places.ravel(), sources)))
        chosen = np.flatnonzero(rows == row)
        for few in np.array_split(chosen, -(-len(chosen) * len(targets) // _IN_CACHE)):
            more = adding @ laws[few].T
            more[more < _NEGLIGIBLE] = 0
            found[few] = more.T
    return found
