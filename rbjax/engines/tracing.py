"""What a user's controller or observer computes, as far as tracing can tell.

Its class says too little: `act` may read a global, or may have been replaced since the last call. So it is traced anew
for each simulation, and compiled programs and saved replications are reused only if the traced code is the same.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from rbjax import programs
from rbjax.engines.per_arm import dynamics
from rbjax.policies.interface import Controller, is_built_in, is_random_key
from rbjax.policies.step import Step
from rbjax.problems.model import Problem

# Calls out of the traced code, other than to linear algebra and to JAX's own generator.
_OPAQUE_CALL = re.compile(r'custom_call @"?(?!lapack|cusolver|hipsolver|cu_threefry|Sharding|mhlo\.|ApproxTopK)')
_HOST_CALL = re.compile(r'custom_call @"?\w*callback')


class Traced(NamedTuple):
    """`digest` is a hash of the code. If it is `opaque`, it calls out, and that hash does not say all that it does.

    Two may share a compiled program just when their `program_key`s are equal. `shapes` are those of what it returns.
    """

    digest: str
    opaque: bool
    program_key: programs.ProgramKey
    shapes: Any = None


def trace_controller(controller: Controller, problem: Problem, arms: int, width: int) -> Traced:
    """The code of `controller` on arrays of `width` arms. A built-in controller needs no tracing."""
    if is_built_in(controller):
        name = type(controller).__qualname__
        return Traced(name, False, programs.ProgramKey(name, controller.engine_traits.calls_host))
    blank = replace(dynamics.blank_step(problem, arms, width), keys=dynamics.stream_keys(np.zeros(2, np.uint32)))

    def first_step(controller: Controller, states: jax.Array, step: Step) -> Any:
        memory = dynamics.remember(controller, states, step)
        return memory, dynamics.decide(controller, memory, states, step), controller.places(memory, step)

    return traced(first_step, controller, jax.ShapeDtypeStruct((width,), np.int32), dynamics.at(blank, 1))


def traced(function: Callable[..., Any], *arguments: Any) -> Traced:
    """The code of any function."""
    with jax.enable_x64(True):
        trace = programs.traced(function, *arguments)
        text = trace.lower().as_text()
    digest, opaque = hashlib.sha256(text.encode()), bool(_OPAQUE_CALL.search(text))
    # Some versions of JAX leave large constants out of the text.
    for constant in _constants(trace.jaxpr):
        digest.update(np.asarray(jax.random.key_data(constant) if is_random_key(constant) else constant).tobytes())
    code = programs.ProgramKey(object() if opaque else digest.hexdigest(), calls_host=bool(_HOST_CALL.search(text)))
    return Traced(digest.hexdigest(), opaque, code, trace.out_info)


def _constants(jaxpr: Any) -> Iterator[Any]:
    """Every number that traced code holds, in its loops and branches too."""
    yield from getattr(jaxpr, "consts", ())
    operands = [*jaxpr.outvars, *(operand for equation in jaxpr.eqns for operand in equation.invars)]
    yield from (operand.val for operand in operands if isinstance(operand, Literal))
    for equation in jaxpr.eqns:
        for parameter in jax.tree.leaves(list(equation.params.values())):
            if hasattr(parameter, "eqns"):
                yield from _constants(parameter)
