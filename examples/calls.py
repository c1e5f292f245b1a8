"""A programme of calls: 40 weeks, with calls to a tenth of the patients each week.

The patients are made up. For real ones, use rbjax.load("patients.csv", budget=..., horizon=40).
"""

import sys

import numpy as np

import rbjax

SMALL = "--small" in sys.argv  # A quick version, to try it out.

patients, weeks = (20, 4) if SMALL else (2000, 40)
# Sorted, so that being good and being called both help.
chances = np.sort(np.random.default_rng(0).random((4, patients)), axis=0)
programme = rbjax.RestlessBandit.two_state(
    bad_passive=chances[0],
    bad_active=chances[1],
    good_passive=chances[2],
    good_active=chances[3],
    budget=patients // 10,
    horizon=weeks,
    start="bad",
    name="calls",
)
study = rbjax.study(programme, ["whittle", "myopic", *([] if SMALL else ["round_robin", "passive"])], replications=128)
print(study)
study.plot(path="calls.png")
