import numpy as np
import pytest

import rbjax
from rbjax import indices


def test_bernoulli_tables():
    """From the tests of GittinsIndices.jl, and from Christian and Griffiths, *Algorithms to Live By*."""
    table = indices.bernoulli_gittins([1, 2, 1, 2, 10], [1, 1, 2, 2, 2], 0.9)
    assert table.values == pytest.approx([0.7029, 0.8001, 0.5001, 0.6346, 0.8695], abs=6e-5)
    assert table.error.max() <= 1.1e-6
    assert indices.bernoulli_gittins(1, 1, discount=0.99).values == pytest.approx(0.8699, abs=6e-5)


def test_bernoulli_error_bounds_hold():
    rough, fine = (indices.bernoulli_gittins([0.5, 3, 40], 2, 0.95, tolerance=each) for each in (1e-2, 1e-9))
    assert (abs(rough.values - fine.values) <= rough.error + fine.error).all()


def test_normal_table():
    """Powell, *Approximate Dynamic Programming* (2007), table 10.2, which is good to about 1%."""
    table = indices.normal_gittins([1, 2, 5, 20], 0.95)
    assert table.values == pytest.approx([0.9956, 0.6343, 0.3281, 0.1058], rel=0.01)
    assert (table.error < 1e-3 * table.values).all()
    shifted = indices.normal_gittins(5, 0.95, mean=3, variance=4)
    assert abs(shifted.values - 3 - 2 * table.values[2]) <= shifted.error + 2 * table.error[2]


def test_bad_posteriors():
    with pytest.raises(rbjax.InputError, match=r"a\[1\] is 0"):
        indices.bernoulli_gittins(np.array([1, 0]), 1, 0.9)
