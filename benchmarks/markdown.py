"""The tables that benchmarks and surveys print, ready for the manual."""

from rbjax.reports.tables import in_markdown


def as_markdown(grid):
    lines = [list(map(in_markdown, line)) for line in grid]
    lines.insert(1, ["---"] * len(grid[0]))
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
