"""Pictures of functions of the states, over the region that paths visit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from .marks import BLUE, GREY, Axes, label, legend

Function = Callable[[np.ndarray], np.ndarray]  # from (n, d) to (n,)
_LINE, _SIDE = 120, 28  # points of a curve, and along each side of a map


@dataclass(frozen=True)
class Region:
    names: list[str]
    points: np.ndarray  # (n, d)

    @property
    def ends(self) -> np.ndarray:
        return np.quantile(self.points, [0.005, 0.995], axis=0)

    @property
    def moving(self) -> list[int]:
        low, high = self.ends
        return [int(n) for n in np.flatnonzero(high - low > 1e-9 * np.abs(high))]

    def grid(self, along: list[int], count: int) -> np.ndarray:
        """Points across some states, with the others at their medians."""
        low, high = self.ends
        sides = np.meshgrid(*(np.linspace(low[n], high[n], count) for n in along))
        points = np.tile(np.median(self.points, axis=0), (sides[0].size, 1))
        points[:, along] = np.stack([side.ravel() for side in sides], axis=1)
        return points

    def most_telling(self, function: Function) -> list[int]:
        """The one or two states along which a function changes most."""
        moving = self.moving
        if len(moving) <= 2:
            return moving
        points = np.tile(np.median(self.points, axis=0), (len(moving), 5, 1))
        points[range(len(moving)), :, moving] = np.linspace(self.ends[0, moving], self.ends[1, moving], 5).T
        changes = np.ptp(function(points.reshape(-1, len(self.names))).reshape(len(moving), 5), axis=1)
        return sorted(moving[n] for n in np.argsort(-changes, kind="stable")[:2])

    def caption(self) -> str:
        dots = " Dots are states that paths visit." * (len(self.moving) > 1)
        return dots + " The other states are at their medians." * (len(self.moving) > 2)


def curves(axes: Axes, lines: Mapping[str, tuple[Region, Function]]) -> None:
    """Functions of the one state that moves, each over its own region."""
    for n, (name, (region, function)) in enumerate(lines.items()):
        points = region.grid(region.moving, _LINE)
        axes.plot(points[:, region.moving[0]], function(points), label=name, color=f"C{n}" if n else BLUE)
        label(axes, region.names[region.moving[0]])
    if len(lines) > 1:
        legend(axes)


def curve_or_map(axes: Axes, region: Region, function: Function) -> None:
    along = region.most_telling(function)
    if len(along) == 1:
        curves(axes, {"": (region, function)})
        return
    points = region.grid(along, _SIDE)
    x, y, values = (each.reshape(_SIDE, _SIDE) for each in (*points[:, along].T, function(points)))
    reach = np.nanmax(np.abs(values))
    signed = np.nanmin(values) < -0.1 * reach and np.nanmax(values) > 0.1 * reach
    colours = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach} if signed else {"cmap": "YlGnBu"}
    bar = axes.figure.colorbar(axes.contourf(x, y, values, 14, **colours), ax=axes, pad=0.02)
    bar.outline.set_visible(False)
    dots = region.points[:: max(1, len(region.points) // 150), along]
    axes.plot(*dots.T, ".", color=GREY, markersize=1.5)
    axes.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()))
    label(axes, *(region.names[n] for n in along))
