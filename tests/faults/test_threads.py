"""Threads that share a compiled program must not crash the process."""

import subprocess
import sys

SCRIPT = """
import dataclasses, threading, time
import jax, numpy as np
from rbjax import programs

class Yielding:
    def __eq__(self, other):
        time.sleep(0)
        return True

    def __hash__(self):
        return 1

@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Holder:
    values: object
    setting: object = dataclasses.field(metadata={"static": True})

def work(program, barrier, order):
    barrier.wait()
    for first, second, third in [(host, device, host), (device, device, host), (device, host, device)][::order]:
        found = programs.call(program, (first, second, Holder(third, Yielding())), programs.NO_CONTROLLER)
        totals.append(float(found[0]))

host, totals = np.ones(4, np.float32), []
device = jax.device_put(host, jax.devices()[0])
lowered = programs.traced(lambda x, y, z: x + y + z.values, host, host, Holder(host, Yielding())).lower()
for turn in range(300):
    program, barrier = lowered.compile(), threading.Barrier(2)
    threads = [threading.Thread(target=work, args=(program, barrier, order)) for order in (1, (-1) ** turn)]
    [each.start() for each in threads]
    [each.join() for each in threads]
assert totals == [3] * 1800
"""


def test_static_fields_may_compare_themselves_in_python():
    assert subprocess.run([sys.executable, "-c", SCRIPT], timeout=120).returncode == 0
