"""Figures of traces, as matplotlib objects. Each function also saves its figure if it is given a `path`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from rbjax import storage
from rbjax.errors import InputError, choose, whole_number
from rbjax.reports import style
from rbjax.studies.traces import Trace
from rbjax.theory.mean_field import MeanField

__all__ = ["following_by_id", "histogram_animation", "histograms", "over_time"]

Traces = Trace | Sequence[Trace] | Mapping[str, Trace]

_FRAME_MILLISECONDS = 100
_ANIMATION_DPI = 125
_MOST_FRAMES = 300
_WIDEST_BARS = 80
_MOST_NAMES = 20


def histograms(traces: Traces, frame: int = -1, *, ax: Any = None, path: storage.PathLike | None = None) -> Figure:
    """The share of arms in each state in one frame, split by whether they follow the single-arm policy.

    Args:
        traces: What `trace` returns: one, a list, or a dict with labels.
        frame: Which one. By default it is the last.
        ax: Your own matplotlib axes to draw on: one for each panel.
        path: A file to save it to, ending in .png, .pdf or .svg.

    Returns:
        The figure, with a panel for each trace.

    Example:
        >>> watched = rbjax.trace(rbjax.load("three-state"), "id", arms=50, steps=20, frames=4)
        >>> figure = rbjax.plots.histograms(watched, path="states.png")
    """
    figure, show, frames = _histograms(traces, ax)
    show(whole_number("frame", frame, -frames, frames - 1), rescale=True)
    return style.saved(figure, path)


def histogram_animation(traces: Traces, *, ax: Any = None, path: storage.PathLike | None = None) -> FuncAnimation:
    """`histograms` over time, in at most 300 frames.

    Args:
        traces: What `trace` returns: one, a list, or a dict with labels.
        ax: Your own matplotlib axes to draw on: one for each panel.
        path: A .gif file to save it to.

    Returns:
        The animation.

    Example:
        >>> watched = rbjax.trace(rbjax.load("three-state"), "id", arms=50, steps=20, frames=4)
        >>> animation = rbjax.plots.histogram_animation(watched, path="states.gif")
    """
    figure, show, count = _histograms(traces, ax)
    frames = range(0, count, -(-count // _MOST_FRAMES))
    canvas = FigureCanvasAgg(figure)
    figure.set_dpi(_ANIMATION_DPI if ax is None else figure.dpi)
    animation = FuncAnimation(figure, show, frames, interval=_FRAME_MILLISECONDS)
    canvas.draw()
    figure.set_layout_engine("none")
    if path is not None:
        path = Path(path).expanduser()
        choose("ending for an animation", path.suffix, [".gif"])
        first, *rest = _images(canvas, show, frames)
        with storage.replacing(path) as file:
            first.save(
                file, "GIF", save_all=True, append_images=rest, duration=_FRAME_MILLISECONDS, loop=0, optimize=False
            )
    return animation


def _images(canvas: FigureCanvasAgg, show: Callable[..., list[Any]], frames: range) -> list[Image.Image]:
    """Redraws only what moves, which is ten times as fast as matplotlib's own writer."""
    moving, images = show(frames[-1]), []
    canvas.draw()
    palette = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3]).quantize(64)
    for artist in moving:
        artist.set_visible(False)
    canvas.draw()
    for artist in moving:
        artist.set_visible(True)
    background = canvas.copy_from_bbox(canvas.figure.bbox)
    for frame in frames:
        canvas.restore_region(background)
        for artist in show(frame):
            canvas.figure.draw_artist(artist)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())[..., :3])
        images.append(image.quantize(palette=palette, dither=Image.Dither.NONE))
    return images


def _histograms(traces: Traces, ax: Any) -> tuple[Figure, Callable[..., list[Any]], int]:
    labelled = _labelled(traces)
    first = next(iter(labelled.values()))
    if any(not np.array_equal(trace.times, first.times) for trace in labelled.values()):
        raise InputError("The traces have different frames. Make them with the same steps and frames.")
    figure, panels = style.panels(len(labelled), ax, sharey=True)
    layers: list[Any] = []
    for axes, (label, trace) in zip(panels, labelled.items(), strict=True):
        states = trace.histogram.shape[1]
        half = 0.42 if states <= _WIDEST_BARS else 0.5
        edges, empty = (np.arange(states)[:, None] + [-half, half]).ravel(), np.zeros(2 * states - 1)
        bars = [axes.stairs(empty, edges, fill=True, color=colour, linewidth=0) for colour in style.COLOURS[4::-4]]
        caption = axes.text(0.98, 0.97, "", transform=axes.transAxes, ha="right", va="top", size=style.FONT_SIZE - 1)
        layers.append((trace, *bars, caption))
        axes.set(xlabel="state")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if trace.state_names is not None and states <= _MOST_NAMES:
            axes.set_xticks(
                range(states), trace.state_names, parse_math=False, usetex=False, rotation=45 * (states > 4)
            )
        style.title(axes, label)
    # The start is often one tall bar, which would flatten all that follows.
    top = max(trace.histogram[len(trace.times) // 10 :].max() for trace in labelled.values())
    panels[0].set(ylabel="share of arms", ylim=(0, 1.25 * top))
    entries = {"follows the single-arm policy": layers[0][2], "does not": layers[0][1]}
    if all(trace.following is not None for trace in labelled.values()):
        style.legend(panels[-1], entries)

    def show(frame: int, rescale: bool = False) -> list[Any]:
        for trace, whole, following, caption in layers:
            # Over replications the bars have one colour.
            share_following = trace.histogram if trace.following is None else trace.following
            for bars, heights in ((whole, trace.histogram), (following, share_following)):
                bars.set_data(np.stack([heights[frame], 0 * heights[frame]], axis=1).ravel()[:-1])
            rewards = f"reward {trace.reward[frame]:.3g}, LP {trace.lp_reward[frame]:.3g}"
            caption.set_text(f"step {trace.times[frame]:,}\n{rewards}")
        if rescale:
            panels[0].set_ylim(0, 1.25 * max(layer[0].histogram[frame].max() for layer in layers))
        return [artist for layer in layers for artist in layer[1:]]

    return figure, show, len(first.times)


def following_by_id(
    traces: Traces | MeanField | Sequence[Trace | MeanField] | Mapping[str, Trace | MeanField],
    *,
    ax: Any = None,
    path: storage.PathLike | None = None,
) -> Figure:
    """Which arms follow the single-arm policy, by ID and time.

    Args:
        traces: What `trace` returns, or `mean_field` for the ID policy: one, a list, or a dict with labels.
        ax: Your own matplotlib axes to draw on: one for each panel.
        path: A file to save it to, ending in .png, .pdf or .svg.

    Returns:
        The figure, with a panel for each trace.

    Example:
        >>> watched = rbjax.trace(rbjax.load("three-state"), "id", arms=50, steps=20, frames=4)
        >>> figure = rbjax.plots.following_by_id(watched, path="ids.png")
    """
    labelled = _labelled(traces, MeanField)
    if any(trace.following_by_id is None for trace in labelled.values()):
        raise InputError("Only a trace of one replication and the ID policy's mean field have IDs. Draw one of those.")
    figure, panels = style.panels(len(labelled), ax)
    lowest = min(0.9, *(np.quantile(trace.following_by_id, 0.01) for trace in labelled.values()))
    for axes, (label, trace) in zip(panels, labelled.items(), strict=True):
        look = {"origin": "lower", "aspect": "auto", "cmap": "cividis_r", "vmin": lowest, "vmax": 1}
        steps, arms = (trace.steps, trace.arms) if isinstance(trace, Trace) else (len(trace.reward), 1)
        image = axes.imshow(trace.following_by_id.T, extent=(0, steps, 0, arms), **look)
        axes.set(xlabel="step", ylabel="ID" if isinstance(trace, Trace) else "ID / N, at N = ∞")
        style.title(axes, label)
    scale = figure.colorbar(image, ax=panels, extend="min" if lowest else "neither")
    scale.set_label("share of steps following", size=style.FONT_SIZE)
    scale.ax.tick_params(labelsize=style.FONT_SIZE)
    return style.saved(figure, path)


def over_time(traces: Traces, *, ax: Any = None, path: storage.PathLike | None = None) -> Figure:
    """Reward, the share of arms that follow the single-arm policy, and budget use.

    Traces over replications have no share that follows, and their bands hold 95% of the replications.

    Args:
        traces: What `trace` returns: one, a list, or a dict with labels.
        ax: Your own matplotlib axes to draw on: one for each panel.
        path: A file to save it to, ending in .png, .pdf or .svg.

    Returns:
        The figure, with a line for each trace.

    Example:
        >>> watched = rbjax.trace(rbjax.load("three-state"), "id", arms=50, steps=20, frames=4)
        >>> figure = rbjax.plots.over_time(watched, path="series.png")
    """
    labelled, entries = _labelled(traces), {}
    names = {"reward": "reward", "share_following": "share following", "budget_use": "budget use"}
    if any(trace.following is None for trace in labelled.values()):
        del names["share_following"]
    figure, panels = style.panels(len(names), ax, size=(style.COLUMN[0], 1.3), columns=1, sharex=True)
    for number, (label, trace) in enumerate(labelled.items()):
        look = style.line(number, markers=False)
        for axes, name in zip(panels, names, strict=True):
            entries[label] = axes.plot(trace.times, getattr(trace, name), **look)[0]
            if band := getattr(trace, f"{name}_band", None):
                for low, high in zip(np.atleast_2d(band.low.T), np.atleast_2d(band.high.T), strict=True):
                    axes.fill_between(trace.times, low, high, color=look["color"], alpha=0.2, linewidth=0)
    [entries["LP"]] = panels[0].plot(trace.times, trace.lp_reward, color=style.GUIDE, linewidth=0.8)
    for axes, name in zip(panels, names.values(), strict=True):
        axes.set_ylabel(name)
    panels[-1].set_xlabel("step")
    style.legend(panels[-1], entries)
    return style.saved(figure, path)


def _labelled(traces: Any, *other_kinds: type) -> dict[str, Any]:
    several = traces if isinstance(traces, Mapping | Sequence) else [traces]
    listed = list(several.values() if isinstance(several, Mapping) else several)
    if not listed or not all(isinstance(trace, (Trace, *other_kinds)) for trace in listed):
        raise InputError("Give what rbjax.trace returns: one trace, a list of them, or a dict with labels.")
    names = list(map(str, traces)) if isinstance(traces, Mapping) else [trace.policy for trace in listed]
    return {name if names.count(name) == 1 else f"{name} ({i + 1})": listed[i] for i, name in enumerate(names)}
