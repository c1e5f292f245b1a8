"""Compiles each engine for an H100, without one, and counts kernels and bytes in a step.

This shows neither speed nor correctness. docs/gpu.md has the set-up. The status is 1 if the ID step misses
its limits of 8 bytes per arm-step and three kernels that touch every arm.
"""

import importlib.util
import math
import os
import re
import sys
from pathlib import Path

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
from rbjax.engines import choice
from rbjax.engines.jobs import Job, Phase, Run
from rbjax.engines.measures import LONGEST_CHUNK
from rbjax.engines.schedule import Schedule
from rbjax.engines.worker import Worker
from rbjax.objectives.choice import setup_for
from rbjax.reports import tables

ARMS_AT_ONCE = 2**24
NOT_KERNELS = {"parameter", "constant", "get-tuple-element", "tuple", "bitcast", "while", "conditional"}
INSTRUCTION = re.compile(r"\s*(?:ROOT )?(%\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)")


class Captured(Exception):
    pass


class Capturing(Worker):
    """Hands over the program called `wanted` instead of running it."""

    wanted = ""

    def call(self, function, *arguments, code=None, **static):
        if function.__name__ == self.wanted:
            raise Captured(lambda *values: function(*values, **static), arguments)
        return super().call(function, *arguments, **static)


def compiled_text(function, arguments):
    config = Path(__file__).with_name("h100.txtpb").read_text()
    device = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1").devices[0]
    place = SingleDeviceSharding(device)
    specs = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=place), arguments)
    with use_abstract_mesh(AbstractMesh((), (), abstract_device=AbstractDevice("NVIDIA H100", None, "cuda"))):
        return jax.jit(function).trace(*specs).lower().compile().as_text()


def sizes(shapes):
    """The elements and bytes of each array."""
    found = re.findall(r"\b(pred|[a-z]+(\d+))\[([\d,]*)\]", shapes)
    counts = [math.prod(map(int, filter(None, extent.split(",")))) for *_, extent in found]
    return [(count, count * int(bits or 8) // 8) for count, (_, bits, _) in zip(counts, found, strict=True)]


def kernels_of_the_loop(text):
    """The arrays that each kernel reads or writes. The body of an inner loop counts once."""
    bodies = dict(re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))

    def kernels(name):
        lines = [match.groups() for line in bodies[name].splitlines() if (match := INSTRUCTION.match(line))]
        shapes = {result: shape for result, shape, *_ in lines}
        for result, shape, operation, operands, rest in lines:
            if "dynamic_update_slice" in result and sizes(shape) == [(LONGEST_CHUNK, 4 * LONGEST_CHUNK)]:
                yield []  # It notes one number for the step, from the last entries of its operands.
            elif operation not in NOT_KERNELS:
                yield sizes(shape + "".join(shapes[operand] for operand in set(re.findall(r"%[\w.-]+", operands))))
            elif operation in ("while", "conditional"):
                for inner in re.findall(r"%[\w.-]+", rest.partition("metadata")[0]):
                    yield from kernels(inner)

    entry = re.search(r"^ENTRY (%\S+)", text, re.MULTILINE).group(1)
    return max((list(kernels(body)) for body in re.findall(r"body=(%[\w.-]+)", bodies[entry])), key=len)


def engine_program(name, policy, engine, arms, replications, wanted):
    schedule, setup = Schedule(staged=False, arms_at_once=ARMS_AT_ONCE), setup_for(rbjax.load(name), policy, arms)
    run = Run(setup, arms, choice.pick(engine, setup, arms), 0, 0, 10)
    plan, worker = choice.plan([Job(run, range(replications))], schedule)[0], Capturing(jax.devices()[0], schedule)
    worker.wanted = wanted
    with jax.enable_x64(True):
        try:
            plan.make(plan.jobs, worker).advance(Phase(1, 1, True))
        except Captured as captured:
            return compiled_text(*captured.args)


def plain_program(arms, replications):
    problem = rbjax.load("flappy-bird")
    activate = rbjax.relax(problem).single_arm_policy[:, 1]
    run = plain_jax(problem.transitions, problem.rewards, activate, arms, 160, 10, replications)
    inside = dict(zip(run.__code__.co_freevars, (cell.cell_contents for cell in run.__closure__), strict=True))
    return compiled_text(inside["run"], (inside["keys"],))


def main():
    runs, rows = ARMS_AT_ONCE // 1024, {}
    programs = {"plain JAX, id": plain_program(1000, runs)}
    programs["per_arm, id"] = engine_program("flappy-bird", "id", "per_arm", 1000, runs, "advance_tiles")
    for policy in ("random_tiebreak", "lp_index", "ftva", "set_expansion"):
        programs[f"per_arm, {policy}"] = engine_program("flappy-bird", policy, "per_arm", 1000, runs, "advance")
    programs["per_arm, id, distinct arms"] = engine_program("heterogeneous", "id", "per_arm", 1000, runs, "advance")
    for label, text in programs.items():
        kernels, steps = kernels_of_the_loop(text), 2 if label == "per_arm, id" else 1
        # The ID step's loop takes two steps a turn, and holds two arms in an entry.
        wide = sum(any(count >= runs * 500 for count, _ in arrays) for arrays in kernels)
        moved = sum(size for arrays in kernels for _, size in arrays) / (runs * 1000)
        rows[label] = (len(kernels) / steps, wide / steps, round(moved / steps, 1))
    for label, policy, engine, wanted in (
        ("counts", "lp_index", "counts", "advance"),
        ("hybrid's bulk", "id", "hybrid", "advance_bulk"),
    ):
        text = engine_program("flappy-bird", policy, engine, 10**6, 1024, wanted)
        rows[f"{label}, {policy}"] = (len(kernels_of_the_loop(text)), "", "")
    header = ["engine and policy", "kernels a step", "that touch every arm", "bytes per arm-step"]
    print(tables.as_markdown([header, *([label, *map(str, row)] for label, row in rows.items())]))
    return int(rows["per_arm, id"][1] > 3 or rows["per_arm, id"][2] > 8)


if __name__ == "__main__":
    sys.exit(main())
