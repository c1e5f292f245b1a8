"""Runs the differential tests at full size, and counts wrong numbers, crashes and hangs.

    python scripts/differential.py --cases 3000 --sequences 100
    python scripts/differential.py --case 1234

Blocks of seeds run in processes of their own, so that one which crashes or hangs is counted and the rest go on.
"""

import argparse
import faulthandler
import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

BLOCKS, CALLS, SECONDS_OF_A_HANG = {"case": 120, "sequence": 10}, 20, 600


def outcome(kind, seed):
    """Its `verdict`, and what it `counts` towards."""
    from tests.differential import cases, checks, sequences

    try:
        if kind == "case":
            compared = checks.check(cases.Case.drawn(seed))
            return {"verdict": "right" if compared else "rightly refused", "counts": dict.fromkeys(compared, 1)}
        with tempfile.TemporaryDirectory() as folder:
            answered = sequences.check_sequence(seed, CALLS, Path(folder))
        return {"verdict": "right", "counts": {"calls": CALLS, "calls that gave numbers": answered}}
    except Exception as error:
        described = f"{cases.Case.drawn(seed)}\n" if kind == "case" else ""
        verdict = "wrong" if isinstance(error, AssertionError) else "crashed"
        return {"verdict": verdict, "details": described + traceback.format_exc(limit=-3)}


def work(kind, seeds):
    """In a process of its own: a line of JSON for each seed."""
    import jax

    from rbjax.cli.cache import keep_compilations
    from tests.hasty import compile_hastily

    keep_compilations()
    jax.stages.Lowered.compile = compile_hastily
    for seed in seeds:
        faulthandler.dump_traceback_later(SECONDS_OF_A_HANG, exit=True)
        print(json.dumps(outcome(kind, seed)), flush=True)


def block(kind, seeds):
    """The outcome of each seed."""
    found = []
    while left := seeds[len(found) :]:
        line = [sys.executable, __file__, "--work", kind, str(left.start), str(left.stop)]
        done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
        found += map(json.loads, done.stdout.splitlines())
        if len(found) < len(seeds):
            found.append({"verdict": "hung" if "Timeout (" in done.stderr else "crashed", "details": done.stderr})
    for seed, each in zip(seeds, found, strict=True):
        if "details" in each:
            print(f"--{kind} {seed}: {each['verdict']}\n{each['details']}", flush=True)
    return found


def survey(kind, seeds, processes):
    """Prints the counts so far after each block, and returns whether all was well."""
    verdicts, counts, size = Counter(), Counter(), BLOCKS[kind]
    with ThreadPoolExecutor(processes) as pool:
        for found in pool.map(lambda first: block(kind, seeds[first : first + size]), range(0, len(seeds), size)):
            for each in found:
                verdicts[each["verdict"]] += 1
                counts.update(each.get("counts", {}))
            print(f"{verdicts.total()} {kind}s: {dict(verdicts)}, with {dict(counts)}", flush=True)
    return not verdicts.keys() & {"wrong", "crashed", "hung"}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for kind, usual in (("case", 3000), ("sequence", 100)):
        parser.add_argument(f"--{kind}s", type=int, default=usual, help="how many to run")
        parser.add_argument(f"--{kind}", type=int, nargs="+", help="run only these seeds")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--work", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(options.work[0], range(*map(int, options.work[1:])))
    if options.case or options.sequence:
        return work("case" if options.case else "sequence", options.case or options.sequence)
    counts = {"case": options.cases, "sequence": options.sequences}
    passed = [survey(kind, range(options.first, options.first + counts[kind]), options.processes) for kind in counts]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
