"""Simulates 400 shapes of problem in one process, and prints its memory as it goes. It needs Linux.

Each shape compiles its own programs. The status is 1 if memory or the number of memory maps still grows at the end.
"""

import re
import sys
import warnings
from pathlib import Path

import rbjax

SHAPES = 400
LARGEST_GROWTH = 1.25  # From halfway to the end.


def footprint():
    """The megabytes in use, and the number of memory maps."""
    kilobytes = re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return int(kilobytes) // 1000, len(Path("/proc/self/maps").read_text().splitlines())


warnings.simplefilter("ignore", rbjax.ResultWarning)
seen = {}
for shape in range(1, SHAPES + 1):
    problem, policy = rbjax.instances.dirichlet(shape // 2 + 2), ("id", "lp_index")[shape % 2]
    rbjax.simulate(problem, policy, 10, steps=4, burn_in=0, replications=4, start="stationary")
    if shape % 50 == 0:
        seen[shape] = footprint()
        print("{} shapes: {:,} MB, {:,} memory maps".format(shape, *seen[shape]), flush=True)
sys.exit(any(last > LARGEST_GROWTH * half for half, last in zip(seen[SHAPES // 2], seen[SHAPES], strict=True)))
