import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32

from rbjax.sampling import streams
from rbjax.schedule import GpuSchedule, Schedule, using

ONES = 0xFFFFFFFF
# Known answers for 13 rounds, published with Random123 (Salmon, Moraes, Dror and Shaw): counter, key, output.
KNOWN = [
    ((0, 0), (0, 0), (0x9D1C5EC6, 0x8BD50731)),
    ((ONES, ONES), (ONES, ONES), (0xFD36D048, 0x2D17272C)),
    ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xBA3E4725, 0xF27D669E)),
]


@pytest.mark.parametrize(("counter", "key", "output"), KNOWN)
@pytest.mark.parametrize("xp", [np, jnp])
def test_known_answers(counter, key, output, xp):
    counter, key = (xp.asarray(np.array(pair, np.uint32)[:, None]) for pair in (counter, key))
    assert tuple(int(word[0]) for word in streams.threefry(key, *counter)) == output


def test_twenty_rounds_equal_those_of_jax():
    key, counters = np.array([7, 2**31 + 5], np.uint32), np.arange(200, dtype=np.uint32) * 2654435761
    ours = streams.threefry(key[:, None], counters[:100], counters[100:], rounds=20)
    assert np.array_equal(np.concatenate(ours), threefry_2x32(key, counters))


def test_storing_keeps_every_bit_even_of_words_that_look_like_nans():
    key, results = np.array([1, 2], np.uint32), []
    for schedule in (GpuSchedule(), Schedule()):
        with using(schedule):
            results.append(np.asarray(jax.jit(lambda key: streams.words(key, 100_001, jnp.uint32(3)))(key)))
    assert np.isnan(results[0].view(np.float32)).any()
    assert np.array_equal(*results)


def test_keys_differ_by_seed_size_and_replication():
    keys = [streams.replication_keys(seed, arms, range(50)) for seed in (5, 2**32 + 5, 2**64 + 5) for arms in (10, 11)]
    assert len({tuple(key) for key in np.hstack(keys).T}) == 300
