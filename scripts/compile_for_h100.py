"""Compiles each engine for an H100, without one, and counts the kernels, bytes and waits for the host in a step.

This shows neither speed nor correctness. docs/gpu.md has the set-up. The status is 1 if a step misses its limits.
"""

import importlib.util
import math
import os
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"
if (nvidia := importlib.util.find_spec("nvidia")) is None:
    sys.exit("The CUDA compiler is not installed. See docs/gpu.md.")
os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={nvidia.submodule_search_locations[0]}/cu13"
sys.path.insert(0, str(Path(__file__).parents[1]))

import jax
from jax.experimental import topologies
from jax.sharding import AbstractDevice, AbstractMesh, SingleDeviceSharding, use_abstract_mesh

import rbjax
from benchmarks.baselines import plain_jax
from benchmarks.markdown import as_markdown
from rbjax.engines import choice
from rbjax.engines.hybrid.bulk import Bulk
from rbjax.engines.hybrid.sizes import draws_per_step
from rbjax.engines.jobs import Job, Phase
from rbjax.engines.worker import Worker
from rbjax.objectives.choice import setup_for
from rbjax.objectives.lengths import averaging
from rbjax.sampling.bits import SPARE_FLIPS
from rbjax.schedule import GpuSchedule, using
from scripts.hlo import Program

ARMS_AT_ONCE = 2**24
ARMS, RUNS = 1000, ARMS_AT_ONCE // 1024
# The one loop of unknown length that a step may hold is the end of a lottery, which a lane needs this seldom.
LOTTERY_TURNS = RUNS * 2.0**-SPARE_FLIPS


class Case(NamedTuple):
    """A program to compile, by its function's name, and the most bytes an arm-step and waits a step allowed."""

    label: str
    problem: object
    policy: str
    engine: str
    function: str
    most_bytes: float = math.inf
    most_waits: float = 2


def cases():
    birds = rbjax.load("flappy-bird")
    yield Case("id", birds, "id", "per_arm", "advance_tiles", most_bytes=8, most_waits=0)
    yield Case(
        "id, distinct arms", rbjax.load("heterogeneous"), "id", "per_arm", "advance", most_bytes=40, most_waits=0
    )
    yield Case("lp_index", birds, "lp_index", "per_arm", "advance", most_bytes=16)
    for policy in ("random_tiebreak", "ftva", "set_expansion"):
        yield Case(policy, birds, policy, "per_arm", "advance")
    for name, problem in (
        ("three-state", rbjax.load("three-state")),
        ("flappy-bird", birds),
        ("S = 100", rbjax.load("dirichlet", states=100)),
    ):
        # With no waits at all, it does not matter how many turns a loop of unknown length would really take.
        yield Case(f"lp_index, {name}", problem, "lp_index", "counts", "advance", most_waits=0)
        yield Case(f"the bulk, {name}", problem, "id", "hybrid", "advance_bulk", most_waits=0)
    for policy in ("set_expansion", "diffusion"):
        yield Case(f"{policy}, three-state", rbjax.load("three-state"), policy, "counts", "advance", most_waits=0)


class Captured(Exception):
    """Carries a function and its arguments out of a batch."""


def capturing(wanted):
    """In place of `Worker.call`: hands over the program of that name instead of running it."""
    usual = Worker.call

    def call(worker, function, *arguments, **static):
        def scheduled(*values):
            with using(worker.schedule):
                return function(*values, **{name: static[name] for name in static if name != "program_key"})

        if function.__name__ == wanted:
            raise Captured(scheduled, arguments)
        return usual(worker, function, *arguments, **static)

    return call


def compiled(function, arguments):
    config = Path(__file__).with_name("h100.txtpb").read_text()
    device = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1").devices[0]
    place = SingleDeviceSharding(device)
    specs = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=place), arguments)
    with use_abstract_mesh(AbstractMesh((), (), abstract_device=AbstractDevice("NVIDIA H100", None, "cuda"))):
        return Program(jax.jit(function).trace(*specs).lower().compile().as_text())


def engine_program(case):
    arms, runs = (ARMS, RUNS) if case.engine == "per_arm" else (10**6, 1024)
    schedule, setup = GpuSchedule(ARMS_AT_ONCE), setup_for(case.problem, case.policy, arms)
    recipe = choice.recipes([Job(averaging(setup, arms, case.engine, 0, 0, 1000), range(runs))], schedule)[0]
    with jax.enable_x64(True), mock.patch.object(Worker, "call", capturing(case.function)):
        try:
            batch = recipe.make(recipe.jobs, Worker(jax.devices()[0], schedule))
            if case.engine == "per_arm":  # Counts need no start, which would take this CPU long.
                batch.begin()
            elif case.engine == "hybrid":
                batch = Bulk(recipe.jobs, batch.worker, arms, runs, draws_per_step(setup))
            batch.advance(Phase(1, 1, True))
        except Captured as captured:
            return compiled(*captured.args)


def plain_program():
    problem = rbjax.load("flappy-bird")
    activate = rbjax.relax(problem).single_arm_policy[:, 1]
    run = plain_jax(problem.transitions, problem.rewards, activate, ARMS, 160, 10, RUNS)
    inside = dict(zip(run.__code__.co_freevars, (cell.cell_contents for cell in run.__closure__), strict=True))
    return compiled(inside["run"], (inside["keys"],))


def measured(case, program):
    """The table's row, and whether the step keeps to its limits."""
    # The ID kernel takes two steps a turn, and holds two arms in an entry.
    kernels, steps = program.kernels(program.loop), 2 if case.function == "advance_tiles" else 1
    waits = program.waits_in_a_turn(program.loop, LOTTERY_TURNS) / steps
    row, sound = [case.engine, case.label, f"{len(kernels) / steps:g}", f"{waits:.1f}"], waits <= case.most_waits
    if case.engine in ("counts", "hybrid"):
        return [*row, ""], sound
    moved = sum(array.bytes for kernel in kernels for array in kernel) / (RUNS * ARMS * steps)
    has_float64 = any(array.is_float64 and array.elements >= RUNS * ARMS / 2 for kernel in kernels for array in kernel)
    return [*row, f"{moved:.1f}"], sound and moved <= case.most_bytes and not has_float64


def main():
    results = [measured(Case("id", None, "id", "plain JAX", "", most_waits=math.inf), plain_program())]
    results += [measured(case, engine_program(case)) for case in cases()]
    header = ["engine", "policy", "kernels a step", "waits a step", "bytes an arm-step"]
    print(as_markdown([header, *(row for row, _ in results)]))
    for row, sound in results:
        if not sound:
            print(f"{row[0]}, {row[1]} misses its limits.")
    return not all(sound for _, sound in results)


if __name__ == "__main__":
    sys.exit(main())
