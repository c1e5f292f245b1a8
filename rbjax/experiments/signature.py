"""A run's signature: two runs may be pooled just when theirs are equal."""

import hashlib
import re
from dataclasses import replace

import jax
import numpy as np

from rbjax.engines import dynamics
from rbjax.engines.jobs import Run, Setup, same_from_any_start
from rbjax.engines.limits import cost_table
from rbjax.sampling.bits import LANES
from rbjax.sampling.streams import GENERATOR

# Raise this with any change to what a seed gives. Saved results still open, but are not extended.
STREAMS_VERSION = 1


def signature(run: Run) -> str:
    parts = (GENERATOR, STREAMS_VERSION, identity(run.setup), run.arms, run.engine, run.seed, run.burn_in, run.steps)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def identity(setup: Setup) -> tuple[str, str, str]:
    return setup.problem.fingerprint, setup.derived(_controller), setup.derived(_start)


def _start(setup: Setup) -> str:
    return _digest([setup.start.distribution if setup.start.states is None else setup.start.states], setup.start.name)


@same_from_any_start
def _controller(setup: Setup) -> str:
    """Built-in rules are known by name and numbers. Users' rules are also known by their traced code."""
    controller = setup.controller
    static = [(name, value) for name, value in vars(controller).items() if isinstance(value, bool | int)]
    if type(controller).__module__.startswith("rbjax."):
        return _digest(jax.tree.leaves(controller), f"{type(controller).__name__}{static}")

    def first_step(controller: dynamics.Controller, states: jax.Array, step: dynamics.Step) -> object:
        return dynamics.decide(controller, dynamics.remember(controller, states, step), states, step)

    width = max(LANES, setup.problem.types)
    step = dynamics.blank_step(
        setup.problem, width if setup.problem.population != "individuals" else setup.problem.types, width, 64
    )
    step = replace(step, keys=dynamics.stream_keys(np.zeros(2, np.uint32)), costs=cost_table(setup.problem, width))
    with jax.enable_x64(True):
        code = jax.jit(first_step).lower(controller, np.zeros(width, np.int32), dynamics.at(step, 1)).as_text()
    return _digest(jax.tree.leaves(controller), re.sub(r"loc\(.*", "", code))


def _digest(arrays: list, text: str) -> str:
    digest = hashlib.sha256(text.encode())
    for array in map(np.asarray, arrays):
        # Single precision, because the LP's last bits differ between machines.
        rounded = array.astype(np.float32) if array.dtype == float and np.abs(array).max(initial=0) <= 1 else array
        digest.update(repr(array.shape).encode() + rounded.tobytes())
    return digest.hexdigest()
