"""Whittle indices under JAX's transformations, and of arms that cannot always act."""

import itertools

import jax
import numpy as np
import pytest

import rbjax
from rbjax.indices import whittle


def arms(count, states, spread=1.0):
    random = np.random.default_rng(states)
    return random.dirichlet(np.full(states, spread), (count, states, 2)), random.random((count, states, 2))


def values(P, r, discount=0.9):
    return whittle(P, r, discount, axes="sas").values


@pytest.mark.parametrize(("x64", "tolerance"), [(False, 1e-4), (True, 1e-11)])
@pytest.mark.parametrize("first_reward", [0.5, -1e6, -np.inf])
def test_they_are_those_of_plain_calls(first_reward, x64, tolerance):
    P, r = arms(60, 4, spread=0.3)
    r[:, 0, 1] = first_reward
    with jax.enable_x64(x64):
        traced = jax.jit(jax.vmap(values))(P, r)
    np.testing.assert_allclose(traced, values(P, r), rtol=tolerance, atol=tolerance)


def test_gradients_match_finite_differences():
    (P, other), (r, change) = arms(2, 5)
    with jax.enable_x64(True):
        slopes = jax.jacrev(lambda t: values(P + t * (other - P), r + t * change, 0.9 + t))(0.0)
    above, below = (values(P + t * (other - P), r + t * change, 0.9 + t) for t in (1e-6, -1e-6))
    np.testing.assert_allclose(slopes, (above - below) / 2e-6, atol=1e-6)


def test_what_cannot_be_traced_says_so():
    P, r = arms(1, 3)
    with pytest.raises(rbjax.InputError, match="needs a discount below 1"):
        jax.jit(whittle)(P, r)
    with pytest.raises(rbjax.InputError, match="transitions is being traced"):
        jax.jit(lambda P: rbjax.indices.gittins(P, r[0, :, 0], 0.9))(P[0, :, 0])
    assert np.isnan(jax.jit(values)(2 * P, r)).all()


def test_an_arm_that_cannot_always_act_has_the_indices_of_brute_force():
    P, r = arms(60, 4, spread=0.15)
    r[:, 0, 1] = -np.inf
    found, states = whittle(P, r, 0.9), np.arange(4)
    policies = np.array([(0, *others) for others in itertools.product((0, 1), repeat=3)])
    assert np.isneginf(found.values[:, 1:]).any()
    for arm in np.flatnonzero(found.indexable):
        visits = np.linalg.inv(np.eye(4) - 0.9 * P[arm][states, policies]).sum(axis=1)
        earned, acts = (visits * r[arm][states, policies]).sum(axis=1), (visits * policies).sum(axis=1)
        for state, index in enumerate(found.values[arm]):
            prices = np.array([-1e4, -1, 0, 1] if np.isinf(index) else [index - 1e-6, index + 1e-6])
            best = policies[(earned - prices[:, None] * acts).argmax(axis=1), state]
            assert best.tolist() == ([0] * 4 if np.isinf(index) else [1, 0])
