import itertools

import jax
import numpy as np
import pytest

from rbjax.policies import SetExpansion
from tests.support import bandit

focus = jax.jit(lambda rule, *counts: rule.focus(*counts))


@pytest.mark.parametrize("seed", range(20))
def test_the_focus_set_is_as_large_as_any_with_slack(seed):
    rng, rule = np.random.default_rng(seed), SetExpansion().build(bandit(seed))
    everyone = rng.multinomial(arms := 30, rng.dirichlet([1] * 3))
    inside = rng.binomial(everyone, rng.random())

    def slack(counts):
        return rule.beta * (arms - sum(counts)) - np.abs(counts - sum(counts) * rule.mu).sum() / 2

    low, high = (inside, everyone) if slack(inside) >= 0 else (0 * inside, inside)
    whole = max(sum(z) for z in itertools.product(*map(range, low, high + 1)) if slack(np.array(z)) >= 0)
    with jax.enable_x64(True):
        chosen = np.asarray(focus(rule, inside * 1.0, everyone * 1.0, float(arms)))
    assert ((low <= chosen) & (chosen <= high)).all()
    # The size is that of the best fractional set, which rounding moves by less than an arm in each state.
    assert chosen.sum() >= whole
    assert slack(chosen) > -1
