"""Redraws the policy comparisons of Hong, Xie, Chen and Wang (arXiv 2402.05689) for the four built-in instances.

    python scripts/paper_figures.py [FOLDER]

The set-up is theirs: a uniform start, no burn-in, and ½–½ at unvisited states. The work is saved, so it can resume.
"""

import sys
import warnings
from pathlib import Path

import rbjax

POLICIES = ["id", "set_expansion", "set_expansion_lp_index", "lp_index", "ftva"]
SET_UP = {"arms": range(100, 1001, 100), "start": "uniform", "burn_in": 0, "unvisited": "uniform", "replications": 4}

folder, studies = Path(sys.argv[1] if sys.argv[1:] else "results/paper"), []
warnings.simplefilter("ignore", rbjax.ResultWarning)
for name in ("three-state", "conveyor-belt", "no-sync-8", "no-sync-12"):
    for policy in POLICIES:
        steps = 160_000 if policy == "ftva" and name.startswith("no-sync") else 20_000
        studies.append(rbjax.study(rbjax.load(name), policy, steps=steps, out=folder / name / policy, **SET_UP))

everything = rbjax.Study([row for study in studies for row in study.rows], [], [], {})
everything.plot("ratio", path=folder / "comparison.png")
print(everything.table.pivot(index=["problem", "policy"], columns="arms", values="ratio").round(4).to_string())
print(f"The figure is {folder / 'comparison.png'}.")
