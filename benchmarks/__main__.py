"""Runs the sections that are named, or all, and prints Markdown tables with the worst rows last."""

import os
import platform
import sys
import warnings
from statistics import geometric_mean

import jax

import rbjax
from benchmarks import (
    cluster,
    commands,
    counts,
    distinct,
    engines,
    growth,
    horizons,
    kernel,
    logs,
    precision,
    programs,
    recording,
    release,
    solvers,
    true_gap,
)
from benchmarks.markdown import as_markdown

SECTIONS = [
    *(kernel.kernel, kernel.untuned, distinct.distinct),
    *(engines.hybrid, engines.policies, engines.auto, engines.coupled),
    *(counts.counts, counts.few_counts, counts.count_policies),
    *(programs.programs, horizons.horizons, horizons.timed_lp, logs.logs, recording.recording),
    *(cluster.cluster, cluster.dispatch),
    *(precision.limit, precision.controls, true_gap.true_gap),
    *(solvers.indices, solvers.lp, growth.growth, growth.sizes, growth.saving),
    *(commands.tables, commands.commands, commands.again, release.release),
]
UNITS = {"s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


def duration(seconds):
    name = next((name for name, unit in UNITS.items() if seconds >= unit), "ns")
    return f"{seconds / UNITS[name]:.3g} {name}"


def table(rows):
    grid = [["case", "rbjax", "against", "its time", "speed-up", "target", "compile"]]
    for row in rows:
        compiling = f"{row.compile_seconds:.1f} s" if row.compile_seconds else ""
        ratios = [f"{row.speedup:.3g}×", f"{row.target:.3g}×" if row.target else ""]
        against = [row.yardstick, duration(row.against), *ratios]
        grid.append([row.case, duration(row.seconds), *against, compiling])
    return as_markdown(grid)


def main(names):
    known = {section.__name__: section for section in SECTIONS}
    if unknown := set(names) - set(known):
        sys.exit(f"Unknown section {unknown.pop()}. Use any of: {', '.join(known)}.")
    warnings.simplefilter("ignore", rbjax.ResultWarning)
    versions = f"Python {platform.python_version()}, JAX {jax.__version__}"
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, {versions}")
    everything = []
    for name in names or known:
        rows = list(known[name]())
        everything += rows
        print(f"\n### {name}\n\n{table(rows)}", flush=True)
        for yardstick in ("Numba", "plain JAX"):
            if len(ratios := [row.speedup for row in rows if row.yardstick == yardstick]) > 2:
                print(f"Against {yardstick}: geometric mean {geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×.")
    if len(names) != 1:
        print(f"\n### Furthest from target\n\n{table(sorted(everything, key=lambda row: row.margin)[:8])}")


if __name__ == "__main__":
    main(sys.argv[1:])
