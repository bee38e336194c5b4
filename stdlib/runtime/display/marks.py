"""The ways of drawing that several pictures share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Axes = Any  # matplotlib's, which need not be installed
BLUE, ORANGE, GREY = "#2166ac", "#d6600f", "#555555"


@dataclass(frozen=True)
class Picture:
    kind: str
    title: str
    caption: str
    draw: Callable[[Axes], object]


def entries(arrays: dict[str, np.ndarray], leading: int) -> tuple[list[str], np.ndarray]:
    """The name of each entry of some arrays, and all entries along one last dimension."""
    names = [
        f"{name}{list(index) or ''}" for name, array in arrays.items() for index in np.ndindex(array.shape[leading:])
    ]
    flat = [np.asarray(array, float).reshape(*array.shape[:leading], -1) for array in arrays.values()]
    return names, np.concatenate(flat, axis=-1)


def label(axes: Axes, x: str = "", y: str = "") -> None:
    axes.set_xlabel(x)
    axes.set_ylabel(y)


def count_along(axis: Any) -> None:
    axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def fan(axes: Axes, times: np.ndarray, values: np.ndarray, across: str = "t", examples: int = 3) -> None:
    """`values` has a row for each path."""
    low, lower, middle, upper, high = np.nanquantile(values, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    axes.fill_between(times, low, high, color=BLUE, alpha=0.15, linewidth=0)
    axes.fill_between(times, lower, upper, color=BLUE, alpha=0.25, linewidth=0)
    if examples:
        axes.plot(times, values[:examples].T, color=GREY, linewidth=0.5, alpha=0.6)
    axes.plot(times, middle, color=BLUE, linewidth=1.8, marker="o" if len(times) <= 12 else None, markersize=3)
    axes.margins(x=0.01)
    label(axes, across)


def histogram(axes: Axes, values: np.ndarray, across: str) -> None:
    """The bins leave out the farthest few values, which would squeeze the rest into one."""
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, [0.005, 0.995]) if values.size >= 200 else (values.min(), values.max())
    margin = 0.05 * (high - low) if high - low > 1e-9 * abs(high) else 0.05 * abs(high) or 0.5
    bins = int(np.clip(values.size**0.5, 8, 60))
    axes.hist(values, bins=bins, range=(low - margin, high + margin), density=True, color=BLUE, alpha=0.6)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    label(axes, across)


def error_bars(axes: Axes, places: Any, mean: Any, stderr: Any, across: str, **style: Any) -> None:
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.errorbar(
        places, mean, 2 * np.abs(stderr), **{"fmt": "o", "color": BLUE, "markersize": 4, "capsize": 3} | style
    )
    label(axes, across)


def legend(axes: Axes) -> None:
    axes.legend(frameon=False, fontsize="small")
