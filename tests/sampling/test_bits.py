import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rbjax.sampling import bits
from rbjax.sampling.streams import replication_keys
from tests.support import LEVEL

first_ones = jax.jit(bits.first_ones)


@given(st.integers(0, 2**32 - 1), st.integers(-3, 40))
def test_first_ones(mask, count):
    lowest = [bit for bit in range(32) if mask >> bit & 1][: max(count, 0)]
    assert int(first_ones(np.uint32(mask), np.int32(count))) == sum(1 << bit for bit in lowest)


def test_choose_takes_the_preferred_and_then_any_subset_alike():
    arms, preferred, tied = 70, [3, 69], [0, 5, 31, 32, 64, 68]
    candidates, front = (bits.marked(np.isin(np.arange(arms), each)) for each in (preferred + tied, preferred))

    def one(key):
        return bits.unpack(bits.choose(candidates, [front], np.int32(5), key, np.uint32(1)), arms)

    chosen = np.asarray(jax.jit(jax.vmap(one, 1))(replication_keys(0, 1, range(20_000))))
    assert chosen[:, preferred].all()
    assert (chosen[:, tied].sum(axis=1) == 3).all()
    assert (chosen.sum(axis=1) == 5).all()
    counts = np.unique(chosen, axis=0, return_counts=True)[1]
    assert len(counts) == 20
    assert stats.chisquare(counts).pvalue > LEVEL
