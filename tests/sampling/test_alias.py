import numpy as np
import pytest

from rbjax.sampling import alias
from tests import slow


def rows(outcomes):
    rng = np.random.default_rng(outcomes)
    weights = rng.dirichlet([0.2] * outcomes, 30) * (rng.random((30, outcomes)) < 0.6)
    weights[:, -1] += 1e-9
    weights = np.vstack([weights, np.eye(outcomes)[:5], np.ones(outcomes)])
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("outcomes", [1, 2, 3, 16, 17, 300])
def test_table_holds_the_probabilities_and_never_a_zero(outcomes):
    wanted = rows(outcomes)
    held = slow.alias_probabilities(alias.alias_table(wanted))
    assert np.abs(held[:, :outcomes] - wanted).max() <= 2.0**-32
    assert not held[:, :outcomes][wanted == 0].any()
    assert not held[:, outcomes:].any()


def test_draw_equals_the_plain_rule_even_at_the_thresholds():
    table, rng = alias.alias_table(rows(11)), np.random.default_rng(0)
    row, column = np.indices(table.shape).reshape(2, -1)
    at_threshold = (table.ravel() & ~np.uint32(15)) | column.astype(np.uint32)
    for words in (at_threshold, at_threshold - np.uint32(16), rng.integers(2**32, size=len(row), dtype=np.uint32)):
        assert alias.draw(table, row, words).tolist() == list(map(slow.alias_draw, table[row], words))
