"""Compiles each program with no optimisation at first, and with more once it has run for long enough to repay that.

Most tests spend far longer compiling than running. Those that run for long, those that start a process, and those that
ask for `careful_compiling` still run the very code that users get.
"""

import threading
import time

import jax

compile_carefully = jax.stages.Lowered.compile

_HASTY = {"xla_cpu_parallel_codegen_split_count": 1}
if jax.__version_info__ < (0, 11):
    _HASTY["xla_cpu_use_fusion_emitters"] = False
# The options of each stage, and the CPU seconds of running after which it is left.
_STAGES = [
    (_HASTY | {"xla_backend_optimization_level": 0}, 2),
    (_HASTY | {"xla_backend_optimization_level": 1}, 8),
    ({}, float("inf")),
]


class HastyProgram:
    def __init__(self, lowered, options):
        self._lowered, self._options, self._stages = lowered, options, iter(_STAGES)
        self._seconds, self._lock = 0.0, threading.Lock()
        self._compile()

    def _compile(self):
        options, self._enough = next(self._stages)
        self._program = compile_carefully(self._lowered, self._options | options)

    def memory_analysis(self):
        return self._program.memory_analysis()

    def __call__(self, *arguments):
        with self._lock:
            if self._seconds > self._enough:
                self._compile()
        began = time.process_time()
        result = jax.block_until_ready(self._program(*arguments))
        self._seconds += time.process_time() - began
        return result


def compile_hastily(lowered, options=None):
    """Only a worker's programs, which have options. The others give floats, whose last digits would change by stage."""
    return HastyProgram(lowered, options) if options else compile_carefully(lowered)
