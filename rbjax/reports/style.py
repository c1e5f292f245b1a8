"""The look that all figures share, and how they are saved."""

import io
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from rbjax import storage
from rbjax.errors import choose

# Okabe and Ito's palette, which is safe for colour-blind readers. Markers and dashes differ as well.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = "osD^vP<X>*"
GUIDE = "#666666"
FORMATS = (".png", ".pdf", ".svg")


class NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, whose global state a library must leave alone."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


def panels(
    count: int, *, size: tuple[float, float] = (4.8, 3.6), columns: int = 3, **shared: Any
) -> tuple[Figure, list[Any]]:
    columns = 2 if count == 4 and columns > 1 else min(max(count, 1), columns)
    rows = -(-max(count, 1) // columns)
    figure = NotebookFigure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    for spare in axes[max(count, 1) :]:
        spare.remove()
    return figure, axes[:count]


def line(number: int) -> dict[str, Any]:
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "markersize": 4,
        "linewidth": 1.2,
    }


def title(axes: Any, text: str) -> None:
    axes.set_title(text, fontsize="medium", parse_math=False, usetex=False)


def legend(owner: Any, entries: dict[str, Any], **options: Any) -> None:
    """Labels are shown as typed, even with a dollar sign or a leading underscore."""
    drawn = owner.legend(list(entries.values()), ["-"] * len(entries), frameon=False, fontsize="small", **options)
    for text, label in zip(drawn.get_texts(), entries, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def saved(figure: Figure, path: storage.PathLike | None) -> Figure:
    if path is not None:
        path = Path(path).expanduser()
        ending = choose("ending for a figure", path.suffix, FORMATS)
        # Journals ask for TrueType fonts, not Type 3.
        with storage.replacing(path) as file, matplotlib.rc_context({"pdf.fonttype": 42}):
            figure.savefig(file, format=ending[1:], dpi=160)
    return figure
