"""Beside the first release, which is taken from git. The two take turns, each in new processes."""

import io
import subprocess
import tarfile
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import processes
from benchmarks.rows import Row, race

RELEASE = "3648566"
STUDY = (
    "study machine-maintenance --policy id,whittle,lp_index,myopic,ftva,set_expansion,random_tiebreak "
    "--arms 10,30,100,300,1e3,1e4,1e5,1e6 --replications 128"
)
ARM_STEP = """
import rbjax
problem = rbjax.load({problem})
options = dict(steps=2000, replications=256, burn_in=0, start=0, engine="per_arm")
print(min(rbjax.simulate(problem, "id", 1000, **options).run_seconds for _ in range(4)) / (1000 * 2000 * 256))
"""


def release():
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=Path(__file__).parents[1], capture_output=True, check=True
    )
    with tempfile.TemporaryDirectory() as earlier, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(earlier, filter="data")
        for name, problem in {
            "flappy-bird": "'flappy-bird'",
            "dense S = 10": "'dirichlet', states=10",
            "dense S = 60": "'dirichlet', states=60",
        }.items():
            script = ARM_STEP.format(problem=problem)
            times = [float(processes.python("-c", script, folder=folder).printed) for folder in (None, earlier) * 2]
            yield Row(f"an arm-step of id, {name}", min(times[::2]), "the first release", min(times[1::2]), 1)
        for name, line, target in (
            ("a study of seven policies at eight N", STUDY, 2),
            ("2,000 dense states", "simulate dirichlet --set states=2000 --arms 999", 3),
        ):
            ours, theirs = race(*(partial(processes.command, line, folder=each) for each in (None, earlier)), repeats=1)
            yield Row(f"{name}, cold", ours, "the first release", theirs, target)
