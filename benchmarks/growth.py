"""How time grows with the size of a job, and what saving adds."""

import copy
import tempfile
from functools import partial
from unittest import mock

import rbjax
from benchmarks import processes
from benchmarks.rows import Row, race, seconds_of
from rbjax.studies import folder as study_folder


def growth():
    problem = rbjax.load("content-moderation")
    for policy, engine, arms in (
        ("id", "per_arm", 700),
        ("ftva", "per_arm", 400),
        ("id", "hybrid", 10**5),
        ("whittle", "counts", 10**7),
    ):
        run = partial(rbjax.simulate, problem, policy, arms, engine=engine, burn_in=0, start="stationary")
        sizes = (
            {"steps": 1000, "replications": 128},
            {"steps": 10_000, "replications": 128},
            {"steps": 1000, "replications": 1280},
        )
        usual, longer, wider = race(*(partial(run, **size) for size in sizes), repeats=2)
        yield Row(f"{policy} on {engine}, 10× the steps", longer, "1×", usual, 1 / 15)
        yield Row(f"{policy} on {engine}, 10× the replications", wider, "1×", usual, 1 / 15)

    def with_lp(problem):
        # A copy has not solved its LP yet.
        rbjax.simulate(copy.deepcopy(problem), "id", 10**4, steps=300, replications=16)

    few, more = race(*(partial(with_lp, rbjax.load("typed", types=types)) for types in (1000, 10_000)), repeats=2)
    yield Row("1e4 types, with the LP", more, "1e3 types", few, 1 / 15)


def sizes():
    """Whole commands from cold, at one size and at ten times that."""
    for name, line, small, large in (
        ("the horizon", "simulate circulant --policy lp_index --arms 1e4 --replications 256 --horizon {}", 100, 1000),
        ("the kinds", "simulate typed --arms 1e4 --replications 32 --steps 300 --set types={}", 300, 3000),
        ("the cells", "study dirichlet --set states=4 --arms 30,300 --replications 32 --set seed=1..{}", 30, 300),
    ):
        one, ten = (processes.command(line.format(size)) for size in (small, large))
        memory = f"{ten.peak / 1e9:.2f} GB against {one.peak / 1e9:.2f}"
        yield Row(f"10× {name}, from {small} ({memory})", ten.seconds, "1×", one.seconds, 1 / 15)


def saving():
    """The time that the store itself counts: beside a study, it is too small to be seen as a difference."""
    stores, make, study = [], study_folder.Folder, rbjax.study

    def kept(folder):
        stores.append(make(folder))
        return stores[-1]

    for case, arms, options in (("default study", None, {}), ("1e5 small runs", [10, 30], {"replications": 10**5})):
        with tempfile.TemporaryDirectory() as folder, mock.patch.object(study_folder, "Folder", kept):
            whole = seconds_of(partial(study, rbjax.load("no-sync-12"), "id", arms, out=folder, **options))
        yield Row(f"saving, {case}", stores[-1].seconds + stores[-1].parts.seconds, "the whole study", whole, 100 / 3)
