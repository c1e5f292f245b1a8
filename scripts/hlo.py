"""Reads the text of a program that XLA has compiled for a GPU, and counts what one turn of its step loop does."""

import math
import re
from typing import NamedTuple

_NOT_KERNELS = {"parameter", "constant", "get-tuple-element", "tuple", "bitcast", "while", "conditional", "call"}
_INSTRUCTION = re.compile(r"\s*(?:ROOT )?(%\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)")


class Array(NamedTuple):
    """Of an operand or a result."""

    elements: int
    bytes: int
    is_float64: bool


class Instruction(NamedTuple):
    """One line of the program. `rest` holds its attributes."""

    result: str
    shape: str
    operation: str
    operands: str
    rest: str

    @property
    def callees(self):
        """The computations that it runs, other than a loop's condition."""
        attributes = re.sub(r"condition=%[\w.-]+", "", self.rest.partition("metadata")[0])
        return re.findall(r"%[\w.-]+", attributes) if self.operation in ("while", "conditional", "call") else []

    @property
    def known_turns(self):
        """Of a loop, or None if XLA does not know."""
        found = re.search(r'known_trip_count":\{"n":"(\d+)"', self.rest)
        return found and int(found[1])


def arrays(shapes):
    """Those that a text of shapes names."""
    found = []
    for kind, bits, extent in re.findall(r"\b(pred|[a-z]+(\d+))\[([\d,]*)\]", shapes):
        elements = math.prod(map(int, filter(None, extent.split(","))))
        found.append(Array(elements, elements * int(bits or 8) // 8, kind == "f64"))
    return found


class Program:
    """`loop` is the step loop: of the loops at the top level, the one with the most kernels."""

    def __init__(self, text):
        bodies = re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
        self._bodies = {
            name: [Instruction(*match.groups()) for line in body.splitlines() if (match := _INSTRUCTION.match(line))]
            for name, body in bodies
        }
        entry = self._bodies[re.search(r"^ENTRY (%\S+)", text, re.MULTILINE)[1]]
        self.loop = max((each for each in entry if each.operation == "while"), key=lambda loop: len(self.kernels(loop)))

    def kernels(self, caller):
        """For each kernel that an instruction runs, the arrays that it reads or writes. A loop's body counts once."""
        found = []
        for body in map(self._bodies.get, caller.callees):
            shapes = {each.result: each.shape for each in body}
            for each in body:
                found += self.kernels(each)
                operands = "".join(shapes[name] for name in set(re.findall(r"%[\w.-]+", each.operands)))
                if "dynamic_update_slice" in each.result and max(arrays(each.shape)).elements <= 1000:
                    found.append([])  # It notes one number for the step, from the last entries of its operands.
                elif each.operation not in _NOT_KERNELS:
                    found.append(arrays(each.shape + operands))
        return found

    def waits_in_a_turn(self, caller, unknown_turns):
        """How often the card stops to ask the host: at each branch, and at each test of a loop of unknown length.

        A loop of known length counts by its turns, and one of unknown length by `unknown_turns`.
        """
        total = float(caller.operation == "conditional" or (caller.operation == "while" and caller.known_turns is None))
        for each in (inner for name in caller.callees for inner in self._bodies[name] if inner.callees):
            if each.operation != "while":
                total += self.waits_in_a_turn(each, unknown_turns)
            elif each.known_turns is None:
                total += 1 + unknown_turns * self.waits_in_a_turn(each, unknown_turns)
            else:
                total += each.known_turns * self.waits_in_a_turn(each, unknown_turns)
        return total
