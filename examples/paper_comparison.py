"""The comparison of Hong, Xie, Chen and Wang (arXiv 2402.05689), on the instance with three states.

The index policies stay 7% short of the bound at every N, and the others approach it.
"""

import sys

import rbjax

SMALL = "--small" in sys.argv  # A quick version, to try it out.

policies = ["id", "lp_index", "whittle", *([] if SMALL else ["set_expansion", "ftva", "random_tiebreak"])]
arms = [100] if SMALL else [100, 200, 400, 700, 1000]
study = rbjax.study(rbjax.load("three-state"), policies, arms, start="uniform", replications=64)
print(study.to_latex("ratio", caption="Reward over the bound.", label="tab:three-state"))
study.plot("ratio", path="paper_comparison.png")
