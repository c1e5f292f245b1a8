"""Logs and rewards of two-state arms from plain NumPy. `good` [N, 2, 2] holds the chances of being good next."""

import numpy as np
import pandas

import rbjax

MEANS = np.array([[0.2, 0.5], [0.7, 0.85]])


def chances(random, arms, means=MEANS, strength=6):
    return random.beta(strength * means, strength * (1 - means), (arms, 2, 2))


def log_of(good, steps, random):
    arms, states, frames = np.arange(len(good)), random.integers(2, size=len(good)), []
    for step in range(steps):
        actions = (random.random(len(good)) < 0.3).astype(int)
        frames.append(pandas.DataFrame({"arm": arms, "step": step, "state": states, "action": actions}))
        states = (random.random(len(good)) < good[arms, states, actions]).astype(int)
    return pandas.concat(frames, ignore_index=True)


def patients(good, **options):
    names = ("bad_passive", "bad_active", "good_passive", "good_active")
    return rbjax.RestlessBandit.two_state(**dict(zip(names, np.reshape(good, (-1, 4)).T, strict=True)), **options)


def played(good, scores, budget, steps, runs, random):
    """Each arm's calls and reward [runs, N], from state 0, if those of the highest `scores` [N, 2] are called."""
    arms, states = np.arange(len(good)), np.zeros((runs, len(good)), int)
    calls, rewards = np.zeros((2, *states.shape))
    for _ in range(steps):
        own = scores[arms, states]
        actions = ((own >= np.sort(own)[:, [-budget]]) & (own >= 0)).astype(int)
        calls, rewards = calls + actions, rewards + states
        states = (random.random(states.shape) < good[arms, states, actions]).astype(int)
    return calls, rewards
