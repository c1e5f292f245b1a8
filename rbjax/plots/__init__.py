"""Figures, as matplotlib objects. Each function also saves its figure if it is given a `path`."""

from rbjax.plots.dynamics import following_by_id, histogram_animation, histograms, over_time

__all__ = ["following_by_id", "histogram_animation", "histograms", "over_time"]
