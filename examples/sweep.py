"""A sweep over random instances: how often does each policy come near the bound?

The transitions are nearly sparse, which is where index policies can fail.
"""

import sys

import rbjax

SMALL = "--small" in sys.argv  # A quick version, to try it out.

problems = rbjax.sweep("dirichlet", seed=range(5 if SMALL else 100), states=3, concentration=0.2, constraint="exactly")
study = rbjax.study(problems, ["id", "lp_index", "myopic"], 100, start="uniform", replications=32)
print(study)
study.plot(path="sweep.png")
