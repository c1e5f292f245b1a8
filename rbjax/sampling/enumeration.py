"""Lists every outcome where the other modules draw one. Count vectors are rows, in lexicographic order."""

import math
from typing import Any

import numpy as np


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


def multinomial_laws(vectors: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """For each of `vectors`, the law over `compositions` after each of its arms moves by `matrix`.

    All vectors have one total. The laws are built up one arm at a time, and vectors share their common beginnings.
    """
    layers, outcomes = [], matrix.shape[1]
    while vectors.any():
        row = (vectors > 0).argmax(axis=1)
        one_fewer = vectors - (np.arange(vectors.shape[1]) == row[:, None])
        vectors, parent = np.unique(one_fewer, axis=0, return_inverse=True)
        layers.append((row, parent.ravel()))
    law = np.ones((1, 1))
    for arms, (row, parent) in enumerate(reversed(layers), start=1):
        targets, before = compositions(arms, outcomes), law[:, parent]
        law = np.zeros((len(targets), len(row)))
        for outcome in range(outcomes):
            # Adding an arm keeps the lexicographic order.
            law[targets[:, outcome] > 0] += before * matrix[row, outcome]
    return law.T
