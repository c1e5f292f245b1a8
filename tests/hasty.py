"""Compiles each program with little optimisation at first, and properly once it has run for long enough to repay that.

Most tests spend far longer compiling than running. The long ones, and all that start a process, still run the very code
that users get.
"""

import threading
import time

import jax

from rbjax.engines import worker

_SECONDS_BEFORE_OPTIMISING = 4
_HASTY = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):
    _HASTY["xla_cpu_use_fusion_emitters"] = False


class HastyProgram:
    def __init__(self, lowered):
        self._lowered, self._seconds, self._lock = lowered, 0.0, threading.Lock()
        self._program, self._is_hasty = lowered.compile(worker.CPU_OPTIONS | _HASTY), True

    def memory_analysis(self):
        return self._program.memory_analysis()

    def __call__(self, *arguments):
        with self._lock:
            if self._is_hasty and self._seconds > _SECONDS_BEFORE_OPTIMISING:
                self._program, self._is_hasty = self._lowered.compile(worker.CPU_OPTIONS), False
        began = time.perf_counter()
        result = jax.block_until_ready(self._program(*arguments))
        self._seconds += time.perf_counter() - began
        return result


def compile_hastily(self, function, arguments, static):
    with jax.default_device(self.device):
        return HastyProgram(self.lowered(function, arguments, static))
