"""The look that all figures share, and how they are saved."""

import io
import textwrap
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from rbjax import storage
from rbjax.errors import InputError, choose

# Okabe and Ito's palette, which is safe for colour-blind readers, with a wine red in place of its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
# Markers are hollow and differ in size, and dashes differ too, so that curves which coincide can all be seen.
_MARKERS = (("o", 7.0), ("s", 4.6), ("^", 7.0), ("D", 3.0), ("x", 6.0), ("v", 7.0), ("+", 8.0), ("p", 9.0))
_DASHES = ((), (5, 2), (1, 1.6), (6, 2, 1, 2), (3, 3), (8, 3), (1, 3), (3, 1.5, 1, 1.5, 1, 1.5))
GUIDE = "#666666"
FORMATS = (".png", ".pdf", ".svg")
COLUMN = (3.4, 2.5)  # Inches: one column of a paper.
FONT_SIZE = 8
_LEGEND_LINE, _BELOW_THE_AXIS = 0.16, 0.46  # Inches.
_CHARACTERS_ACROSS = 56


class NotebookFigure(Figure):
    """Shows itself in a notebook without pyplot, whose global state a library must leave alone."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._room: dict[int, float] = {}

    def make_room(self, row: int, inches: float) -> None:
        """Grows, so that a legend below that row of panels takes nothing from their height."""
        more = max(inches - self._room.get(row, 0), 0)
        self._room[row] = self._room.get(row, 0) + more
        self.set_figheight(self.get_figheight() + more)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=150)
        return image.getvalue()


def panels(
    count: int, ax: Any = None, *, size: tuple[float, float] = COLUMN, columns: int = 3, **shared: Any
) -> tuple[Figure, list[Any]]:
    """A new figure with `count` panels, or the user's own `ax`, which is one set of axes or a list of them."""
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) != count or not all(isinstance(each, Axes) for each in given):
            raise InputError(f"This figure has {count} panel{'s' * (count > 1)}. Give as many matplotlib axes as ax.")
        return given[0].figure.figure, given  # The first may be a subfigure.
    columns = 2 if count == 4 and columns > 1 else min(count, columns)
    rows = -(-count // columns)
    figure = NotebookFigure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(which="both", labelsize=FONT_SIZE)
        for axis in (each.xaxis, each.yaxis):
            axis.label.set_size(FONT_SIZE)
            axis.offsetText.set_size(FONT_SIZE)
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def line(number: int, markers: bool = True) -> dict[str, Any]:
    """The look of the curve of that number."""
    look = {"color": COLOURS[number % len(COLOURS)], "linewidth": 1.1, "dashes": _DASHES[number % len(_DASHES)]}
    marker, size = _MARKERS[(number + number // len(_MARKERS)) % len(_MARKERS)]
    hollow = {"marker": marker, "markersize": size, "markerfacecolor": "none", "markeredgewidth": 0.9}
    return look | hollow if markers else look


def title(axes: Any, text: str) -> None:
    """It is shown as typed."""
    axes.set_title(textwrap.fill(text, 52), fontsize=axes.xaxis.label.get_size(), parse_math=False, usetex=False)


def legend(axes: Any, entries: dict[str, Any]) -> None:
    """Below the axes, where it covers no data. Labels are shown as typed, even with a dollar sign or an underscore."""
    if not entries:
        return
    columns = max(1, min(3, len(entries), _CHARACTERS_ACROSS // (max(map(len, entries)) + 6)))
    below = axes.transAxes + ScaledTranslation(0, -_BELOW_THE_AXIS, axes.figure.dpi_scale_trans)
    drawn = axes.legend(
        list(entries.values()), ["-"] * len(entries), frameon=False, fontsize=axes.xaxis.label.get_size() - 1,
        loc="upper center", bbox_to_anchor=(0.45, 0), bbox_transform=below, ncols=columns, borderpad=0,
        borderaxespad=0, handlelength=3, columnspacing=1,
    )  # fmt: skip
    for text, label in zip(drawn.get_texts(), entries, strict=True):
        text.set(text=label, parse_math=False, usetex=False)
    if isinstance(axes.figure, NotebookFigure):
        axes.figure.make_room(axes.get_subplotspec().rowspan.start, _LEGEND_LINE * -(-len(entries) // columns))


def saved(figure: Figure, path: storage.PathLike | None) -> Figure:
    """The figure, after saving it if there is a `path`."""
    if path is not None:
        path = Path(path).expanduser()
        ending = choose("ending for a figure", path.suffix, FORMATS)
        # Journals ask for TrueType fonts, not Type 3.
        with storage.replacing(path) as file, matplotlib.rc_context({"pdf.fonttype": 42}):
            figure.savefig(file, format=ending[1:], dpi=220)
    return figure
