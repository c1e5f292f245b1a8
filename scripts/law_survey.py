"""How often a default study's fit holds the exponent −½ and the limit, on the built-in instances. It takes an hour.

    python scripts/law_survey.py [--seeds COUNT] [INSTANCE ...]

Instances without the ID policy's guarantee, or with a slack budget, are passed over. The status is 1 if either kind of
95% interval holds the truth less than 90% of the time.
"""

import argparse
import math
import sys
import warnings

import numpy as np

import rbjax
from rbjax.reports.tables import as_markdown


def survey(problem, limit, seeds):
    """For each seed: whether the exponent is held, whether the limit is, whether the law is right, and the first's
    error.
    """
    outcomes = []
    for seed in range(seeds):
        fit = rbjax.study(problem, "id", seed=seed).fit().iloc[0]
        holds_limit = abs(fit.constant - limit.mean) <= 1.96 * math.hypot(fit.constant_se, limit.se)
        outcomes.append(
            (abs(fit.exponent + 0.5) <= 1.96 * fit.exponent_se, holds_limit, fit.law == "inverse_sqrt", fit.exponent_se)
        )
    return np.array(outcomes, float)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("instances", nargs="*", metavar="INSTANCE")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    warnings.simplefilter("ignore", rbjax.ResultWarning)
    found = {}
    for name in options.instances or [name for name in rbjax.instances.BUILT_IN if not rbjax.load(name).is_timed]:
        problem = rbjax.load(name)
        try:
            limit = rbjax.limit(problem, rel_error=0.002).constant
        except rbjax.InputError as error:
            print(error, file=sys.stderr)
            continue
        if limit.mean and not problem.has_individuals:
            found[name] = survey(problem, limit, options.seeds)
            print(name, found[name].mean(axis=0), file=sys.stderr, flush=True)
    found["all"] = np.vstack(list(found.values()))
    grid = [["instance", "exponent holds −½", "constant holds the limit", "law is C/√N", "exponent's s.e."]]
    grid += [
        [name, *(f"{share:.0%}" for share in each[:, :3].mean(axis=0)), f"{each[:, 3].mean():.2g}"]
        for name, each in found.items()
    ]
    print(as_markdown(grid))
    return bool((found["all"][:, :2].mean(axis=0) < 0.9).any())


if __name__ == "__main__":
    sys.exit(main())
