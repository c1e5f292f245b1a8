"""A new policy against the field. It looks only at the numbers of arms in each state, so it runs at any N.

This one repairs the most worn machines first, but leaves alone those that are nearly new.
"""

import sys

import jax.numpy as jnp

import rbjax

SMALL = "--small" in sys.argv  # A quick version, to try it out.


class WorstFirst(rbjax.policies.CountController):
    """Repairs machines from the last state down to `threshold`, for as long as the budget lasts."""

    threshold: int

    def allocate(self, memory, counts, step):
        worn = jnp.where(jnp.arange(len(counts)) >= self.threshold, counts, 0)
        worse = worn.sum() - jnp.cumsum(worn)
        active = jnp.clip(step.budget - worse, 0, worn)
        return jnp.stack([counts - active, active], axis=-1), memory


policies = {"worst first": WorstFirst(threshold=2)} | ({} if SMALL else {"ID": "id", "Whittle": "whittle"})
arms = [10**5] if SMALL else [10**2, 10**3, 10**4, 10**5, 10**6]
study = rbjax.study(rbjax.load("machine-maintenance"), policies, arms, start="stationary", replications=64)
print(study)
study.plot(path="new_policy.png")
