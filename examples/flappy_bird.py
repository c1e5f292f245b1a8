"""Flappy Bird, from the blog post of Hong et al.: why the order in which arms are served matters.

Both policies follow the same single-arm policy. The ID policy spreads the birds over the pipes, and random tie-breaking
piles them up at the first ones.
"""

import sys

import rbjax

SMALL = "--small" in sys.argv  # A quick version, to try it out.

problem, steps = rbjax.load("flappy-bird"), 30 if SMALL else 3000
traces = [rbjax.trace(problem, policy, 500, steps=steps, frames=6, start=0) for policy in ("id", "random_tiebreak")]
rbjax.plots.histograms(traces, path="flappy_bird.png")
