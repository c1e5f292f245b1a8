"""A year of calls with two holidays. Patients enrol and leave, and those who end the year well count for more.

The chances are made up. An arm is a place in the programme: it waits for its patient, and is empty once they have left.
"""

import sys

import numpy as np

import rbjax

SMALL = "--small" in sys.argv  # A quick version, to try it out.

weeks, places = (8, 100) if SMALL else (52, 100_000)
WAITING, UNWELL, WELL, LEFT = range(4)


def moves_in(week):
    """Enrolment closes after half a year, and relapses are commonest in winter."""
    enrolling, leaving = 0.15 * (week < weeks / 2), 0.01
    relapse = 0.2 + 0.1 * np.cos(2 * np.pi * week / weeks)
    moves = np.zeros((4, 2, 4))
    moves[WAITING] = [1 - enrolling, enrolling, 0, 0]
    moves[UNWELL, 0] = [0, 0.9 - 3 * leaving, 0.1, 3 * leaving]
    moves[UNWELL, 1] = [0, 0.7 - leaving, 0.3, leaving]
    moves[WELL, 0] = [0, relapse, 1 - relapse - leaving, leaving]
    moves[WELL, 1] = [0, relapse / 8, 1 - relapse / 8 - leaving, leaving]
    moves[LEFT] = [0, 0, 0, 1]
    return moves


is_holiday = np.isin(np.arange(weeks), [weeks // 4, weeks // 4 + 1, 3 * weeks // 5, 3 * weeks // 5 + 1])
programme = rbjax.RestlessBandit(
    transitions_by_step=[moves_in(week) for week in range(weeks)],
    rewards=[0, 0, 1, 0],
    terminal_rewards=[0, 0, 0.5, 0],
    budget_fraction_by_step=np.where(is_holiday, 0, 0.15),
    available=[[True, False], [True, True], [True, True], [True, False]],
    state_names=["waiting", "unwell", "well", "left"],
    start="waiting",
    name="holidays",
)
study = rbjax.study(programme, ["lp_index", *([] if SMALL else ["myopic", "passive"])], places, replications=256)
print(study)
study.plot(path="holidays.png")
