"""How often the LP-priority mean field of a random instance is locally unstable.

    python scripts/instability_survey.py [INSTANCES]

Rows are Dirichlet with 10 states, under `exactly`. Instances whose LP is degenerate have no linearisation.
"""

import sys

from scipy import stats

import rbjax
from rbjax.theory.analysis import stability

count = int(sys.argv[1]) if sys.argv[1:] else 1000
print("concentration  instances  unstable  95% interval    the first unstable seeds")
for concentration in (1, 0.2, 0.1, 0.05):
    radii = {}
    for seed in range(count):
        problem = rbjax.instances.dirichlet(10, seed, concentration, constraint="exactly")
        try:
            found = stability(problem, rbjax.relax(problem))
        except rbjax.InputError as error:
            print(f"Seed {seed} is left out. {error}", file=sys.stderr)
            continue
        if not found["degenerate"]:
            radii[seed] = found["spectral_radius"]
    unstable = [seed for seed, radius in radii.items() if radius > 1]
    low, high = stats.binomtest(len(unstable), len(radii)).proportion_ci()
    share = len(unstable) / len(radii)
    print(f"{concentration:<13}  {len(radii):<9}  {share:<8.1%}  {low:5.1%} to {high:5.1%}  {unstable[:5]}")
