"""How often a law that a study names is contradicted at N = 10⁹, on random problems.

    python scripts/law_survey.py FOLDER [--curves COUNT] [--first SEED] [--rows-alone]

Each seed draws a problem, timed or long-run, a policy, a range of N and a number of replications. The truth is a run at
N = 10⁹ with another seed. In the long run that would be too slow for the ID policy, so there it is `limit`/√N.

A named law predicts the gap at 10⁹: C/√N, C·N^exponent, the level, or exp(−cN), which is zero. It is *contradicted* if
the prediction and the truth, each moved three standard errors towards the other, still differ by a factor of over 1.25.
If the truth's run did not converge, its whole range counts. The status is 1 if over 1% of named laws are contradicted.

The measured rows are kept in FOLDER, so a second call only fits them again. With --rows-alone, the fits are given
nothing of what the studies found past their largest N.
"""

import argparse
import json
import math
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import rbjax
from benchmarks.markdown import as_markdown
from rbjax import storage
from rbjax.estimation import fits

ARMS, ERRORS, FACTOR = 10**9, 3, 1.25
# With how often each is drawn.
POLICIES = {
    "timed": {"whittle": 6, "myopic": 3, "lp_index": 3, "random_tiebreak": 1, "id": 1},
    "long run": {"whittle": 3, "myopic": 2, "lp_index": 3, "random_tiebreak": 2, "id": 1},
}
RANGES = [None, None, None, [10, 30, 100, 300, 1000], [50, 100, 200, 400], [10**2, 10**3, 10**4, 10**5]]
# The default effort takes some thirty times as long as these, so only a few curves have it.
EFFORTS = {"timed": {"replications": 4096}, "long run": {"replications": 128, "steps": 200}}
SHARE_AT_DEFAULT = 0.03
LAWS = ("inverse_sqrt", "power", "exponential", "levels_off", "unclear")


def drawn(seed):
    """The family, problem, policy, values of N and effort of one curve."""
    random, family = np.random.default_rng([seed, 1]), ["timed", "long run"][seed % 2]

    def one_of(choices):
        return choices[random.integers(len(choices))]

    # Each shape and each pattern of zeros has its own programs, and the ID policy has more of them for each N.
    policy = one_of(list(Counter(POLICIES[family]).elements()))
    states, horizon = (3, 8) if policy == "id" else one_of([(3, 8), (4, 12)])
    moves = 0.999 * random.dirichlet(np.full(states, one_of([1, 0.3])), (states, 2)) + 0.001 / states
    timing = {"horizon": horizon, "start": random.multinomial(10, np.ones(states) / states) / 10}
    problem = rbjax.RestlessBandit(
        moves,
        random.random((states, 2)),
        one_of([0.2, 0.3, 0.4, 0.5]),
        one_of(["exactly", "at_most"]),
        **(timing if family == "timed" else {}),
    )
    is_default = random.random() < SHARE_AT_DEFAULT and (family, policy) != ("timed", "id")
    return family, problem, policy, one_of(RANGES), {} if is_default else EFFORTS[family]


def truth(family, problem, policy, seed):
    """The least and the greatest that the gap at N = 10⁹ can be."""
    if (family, policy) == ("long run", "id"):
        found = rbjax.limit(problem, rel_error=0.02, seed=seed).constant
        return [(found.mean + sign * ERRORS * found.se) / math.sqrt(ARMS) for sign in (-1, 1)]
    effort = EFFORTS[family] if family == "long run" else {"replications": 128 if policy == "id" else 16384}
    result = rbjax.simulate(problem, policy, ARMS, seed=seed, max_work=1e9, progress=False, **effort)
    if result.reward_range:
        return [result.upper_bound - reward for reward in reversed(result.reward_range)]
    return [result.gap.mean + sign * ERRORS * result.gap.se for sign in (-1, 1)]


def measured(seed, folder):
    """A curve's record, from the folder if it is there. It has no rows if the policy does not suit the problem."""
    if not (path := folder / f"{seed}.json").exists():
        family, problem, policy, arms, effort = drawn(seed)
        study = rbjax.study(problem, policy, arms, seed=seed, progress=False, **effort)
        record = {"family": family, "rows": [row for row in study.rows if row["status"] == "ok"]}
        # With fewer points there is no fit to judge.
        if study.fit().points[0] >= 2:
            record["truth"] = truth(family, problem, policy, seed + 10**6)
        storage.write_text(path, json.dumps(record))
    return json.loads(path.read_text())


def is_contradicted(fit, least, greatest):
    """By the rule above."""
    if fit["law"] == "exponential":
        return least > 0
    exponent = {"inverse_sqrt": -0.5, "power": fit["exponent"], "levels_off": 0}[fit["law"]]
    low, high = ((fit["constant"] + sign * ERRORS * fit["constant_se"]) * ARMS**exponent for sign in (-1, 1))
    return least > FACTOR * high or low > FACTOR * greatest


def judged(record, rows_alone):
    """The curve's law, and whether that is contradicted."""
    dropped = ("far_", "limit", "law_in_theory") if rows_alone else ()
    [fit] = fits.fit([{name: row[name] for name in row if not name.startswith(dropped)} for row in record["rows"]])
    return fit["law"], fit["law"] != "unclear" and is_contradicted(fit, *record["truth"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--curves", type=int, default=200)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--rows-alone", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", rbjax.ResultWarning)
    options.folder.mkdir(parents=True, exist_ok=True)
    found, seed = {"timed": [], "long run": [], "all": []}, options.first
    while len(found["all"]) < options.curves:
        if (record := measured(seed, options.folder))["rows"]:
            law, is_wrong = judged(record, options.rows_alone)
            for family in (record["family"], "all"):
                found[family].append((law, is_wrong))
            print(seed, record["family"], record["rows"][0]["policy"], law, "contradicted" * is_wrong, file=sys.stderr)
        seed += 1
    grid = [["family", "curves", *LAWS, "named", "contradicted"]]
    for family, curves in found.items():
        counts = [sum(law == each for each, _ in curves) for law in LAWS]
        named, wrong = len(curves) - counts[-1], sum(is_wrong for _, is_wrong in curves)
        grid.append([family, *map(str, [len(curves), *counts, named, wrong])])
    print(as_markdown(grid))
    return wrong > 0.01 * named


if __name__ == "__main__":
    sys.exit(main())
