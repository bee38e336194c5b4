"""The pictures that suit a result. They go by its fields, not by its algorithm."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from ..result import Result, Trajectories
from ..storage.saving import run_behind
from . import marks
from .functions import Function, Region, curve_or_map, curves
from .marks import BLUE, ORANGE, Axes, Picture, entries, label, legend
from .stationary import stationary_region

_MOST = 4  # pictures of one kind
_MOST_DOTS = 3000  # a report holds each as an element of its own
_PATHS, _FEWEST_PATHS, _MOST_NUMBERS = 1000, 16, 1 << 22
_BANDS = "The median, the middle 50% and 90% of"

Parts = tuple[str, str, Callable[[Axes], object]]  # a picture's title, caption and drawing


class Gallery:
    """Each method named in `KINDS` gives the pictures of that kind, or none if it does not apply."""

    KINDS = (
        *("convergence", "regret", "posterior", "filter", "exponents", "eigenvalues", "eigenfunctions", "value"),
        *("states", "controls", "policy", "actions", "cost", "particles"),
    )

    def __init__(self, result: Result, paths: int | None = None) -> None:
        self.result, self._count = result, paths
        self._word = "reward" if result.maximise else "cost"

    def of(self, kind: str) -> list[Picture]:
        return [Picture(kind, *parts) for parts in getattr(self, kind)()]

    @functools.cached_property
    def _paths(self) -> Trajectories | None:
        simulate = self.result.simulate
        if simulate is None or self._count is not None:
            return simulate(paths=self._count) if simulate else None
        few = simulate(paths=_FEWEST_PATHS)
        size = sum(each[0].size for each in (*few.states.values(), *few.controls.values()))
        return simulate(paths=int(np.clip(_MOST_NUMBERS // max(size, 1), _FEWEST_PATHS, _PATHS)))

    @property
    def _is_endless(self) -> bool:
        return self.result.h is not None

    def _region(self, steps: slice) -> Region:
        assert self._paths
        names, values = entries({name: each[:, steps] for name, each in self._paths.states.items()}, 2)
        points = values.reshape(-1, len(names))
        points = points[np.isfinite(points).all(axis=1)]
        return Region(names, points[np.random.default_rng(0).permutation(len(points))[:4000]])

    def convergence(self) -> Iterator[Parts]:
        # Only the history of a law of actions includes the entropy.
        history, final = self.result.history, self.result.objective if self.result.q else self.result.value
        if history is None or np.isfinite(history["value"]).sum() < 2:
            return

        values = history["value"]
        finite = values[np.isfinite(values)]
        # A rejected trial can be worse by orders of magnitude, and would flatten all the rest.
        usual = [finite[0], *np.quantile(finite, [0.1, 0.9], method="nearest")]
        shown = finite[np.abs(finite - np.median(finite)) <= 2 * np.ptp(usual)]
        band = [final.mean - 2 * final.stderr, final.mean + 2 * final.stderr] if final else []
        low, high = min([*shown, *band]), max([*shown, *band])

        def draw(axes: Axes) -> None:
            few = len(values) < 30
            kept = np.linspace(0, len(values) - 1, min(len(values), _MOST_DOTS)).round().astype(int)
            dots = history["iteration"][kept], values[kept]
            axes.plot(*dots, ".-" if few else ".", color=BLUE, markersize=6 if few else 2.5)
            if final:
                axes.axhspan(*band, color=ORANGE, alpha=0.2, linewidth=0)
                axes.axhline(final.mean, color=ORANGE, linewidth=1, linestyle="--", label="on fresh paths")
                legend(axes)
            if low > 0 and high > 30 * low:
                axes.set(yscale="log", ylim=(low / 1.3, high * 1.3))
            elif high > low:
                axes.set_ylim(low - 0.06 * (high - low), high + 0.06 * (high - low))
            marks.count_along(axes.xaxis)
            label(axes, "iteration", self._word)

        hidden = len(values) - len(shown)
        caption = f"The {self._word} of each iteration, on its own paths." + f" Off the scale: {hidden}." * (hidden > 0)
        yield "Convergence", caption, draw

    def regret(self) -> Iterator[Parts]:
        regret = self.result.regret
        if regret is None:
            return
        shown = np.unique(np.geomspace(1, len(regret.mean), 400).round().astype(int))

        def draw(axes: Axes) -> None:
            mean, error = regret.mean[shown - 1], 2 * regret.stderr[shown - 1]
            axes.fill_between(shown, mean - error, mean + error, color=BLUE, alpha=0.25, linewidth=0)
            axes.plot(shown, mean, color=BLUE)
            label(axes, "episodes")

        yield "Cumulative regret", "The mean over replicas, with two standard errors either way.", draw

    def posterior(self) -> Iterator[Parts]:
        posterior, learned = self.result.posterior, self.result.learned
        if not posterior or not learned:
            return
        names, means = entries({name: np.asarray(each) for name, each in learned.items()}, 0)
        variances = np.diagonal(posterior["covariance"], axis1=-2, axis2=-1).reshape(-1, len(names)).mean(axis=0)
        known = self.result.regret is not None and learned.keys() <= self.result.params.keys()

        def draw(axes: Axes) -> None:
            places = np.arange(len(names))
            marks.error_bars(axes, places, means, np.sqrt(variances), "" if len(names) <= 18 else "entry")
            if known:
                truth = entries({name: self.result.params[name] for name in learned}, 0)[1]
                axes.plot(places, truth, "x", color=ORANGE, label="truth", zorder=3)
                legend(axes)
            if len(names) <= 18:
                axes.set_xticks(places, names, rotation=90 * (len(names) > 5))
            axes.set_xlim(-0.5, len(names) - 0.5)

        yield "The unknowns", "The posterior mean, with two standard deviations either way.", draw

    def filter(self) -> Iterator[Parts]:
        result = self.result
        if result.mean is None or result.covariance is None or not result.particles:
            return
        mean, spread = result.mean, 2 * np.sqrt(np.diagonal(result.covariance, axis1=1, axis2=2))
        times = np.arange(len(mean)) * run_behind(result.gain).dt

        def draw(n: int, axes: Axes) -> None:
            low, high = mean[:, n] - spread[:, n], mean[:, n] + spread[:, n]
            axes.fill_between(times, low, high, color=BLUE, alpha=0.2, linewidth=0)
            axes.plot(times, mean[:, n], color=BLUE, linewidth=1.2, label="filter")
            if result.truth is not None:
                axes.plot(times, result.truth[:, n], color=ORANGE, linewidth=0.9, label="truth")
                legend(axes)
            label(axes, "t")

        for n, name in enumerate(entries(result.particles, 2)[0][:_MOST]):
            yield f"Filter of {name}", "The posterior mean, with two standard deviations either way.", partial(draw, n)

    def exponents(self) -> Iterator[Parts]:
        found, moments = self.result.exponents, self.result.moment_exponents
        caption = "Per unit of time, with two standard errors either way."

        def ranked(axes: Axes) -> None:
            assert found
            marks.error_bars(axes, np.arange(1, len(found.mean) + 1), found.mean, found.stderr, "rank")
            marks.count_along(axes.xaxis)

        if found:
            yield "Lyapunov exponents", caption, ranked
        if moments:
            p = np.atleast_1d(np.asarray(self.result.options["p"], float))
            yield "Moment exponents", caption, lambda axes: marks.error_bars(axes, p, moments.mean, moments.stderr, "p")

    def eigenvalues(self) -> Iterator[Parts]:
        found = self.result.eigenvalues

        def draw(axes: Axes) -> None:
            assert found
            real, imaginary = np.real(found.mean), np.imag(found.mean)
            if imaginary.any():
                marks.error_bars(axes, real, imaginary, found.stderr, "", xerr=2 * np.abs(found.stderr))
                label(axes, "real part", "imaginary part")
            else:
                marks.error_bars(axes, np.arange(len(real)), real, found.stderr, "rank")
                marks.count_along(axes.xaxis)

        if found:
            yield "Eigenvalues", "With two standard errors either way.", draw

    def eigenfunctions(self) -> Iterator[Parts]:
        functions, found = self.result.eigenfunctions, self.result.eigenvalues
        if functions is None or found is None:
            return
        region = stationary_region(run_behind(functions))
        lines = {
            f"{np.real_if_close(value).item():.3g}": (region, partial(_real_column, functions, n))
            for n, value in enumerate(found.mean)
            if n and np.imag(value) >= 0
        }
        lines, caption = dict(list(lines.items())[: _MOST - 1]), "Real parts, over the stationary law."
        if len(region.moving) == 1:
            yield "Eigenfunctions, by eigenvalue", caption, partial(curves, lines=lines)
        for value, (_, function) in lines.items() if len(region.moving) > 1 else ():
            draw = partial(curve_or_map, region=region, function=function)
            yield f"Eigenfunction of {value}", caption + region.caption(), draw

    def value(self) -> Iterator[Parts]:
        if self.result.h and self._paths and (region := self._region(slice(None))).moving:
            caption = f"The {self._word} to go; if undiscounted, up to a constant.{region.caption()}"
            yield "Value function", caption, partial(curve_or_map, region=region, function=self.result.h)

    def states(self) -> Iterator[Parts]:
        return self._fans("State", self._paths.states if self._paths else {})

    def controls(self) -> Iterator[Parts]:
        return self._fans("Control", self._paths.controls if self._paths else {})

    def _fans(self, noun: str, arrays: dict[str, np.ndarray]) -> Iterator[Parts]:
        if not (arrays and self._paths):
            return
        names, values = entries(arrays, 2)
        values = values[:, : _steps_worth_showing(self._paths) if self._is_endless else None]
        stride = -(-values.shape[1] // 300)
        times, values = self._paths.t[: values.shape[1] : stride], values[:, ::stride]
        rest = f" The first {_MOST} of {len(names)} are shown." * (len(names) > _MOST)
        for n, name in enumerate(names[:_MOST]):
            varies = np.ptp(values[..., n], axis=0).any()
            caption = f"{_BANDS} {len(values):,} paths, and three of them." if varies else "The same on every path."
            yield f"{noun} {name}", caption + rest, partial(marks.fan, times=times, values=values[..., n])

    def _moments(self) -> dict[float, Region]:
        """Some times, with the states that paths visit then. The middle one comes last."""
        assert self._paths
        last = len(self._paths.t) - 2
        steps = [] if self._is_endless else [round(share * last) for share in (0.1, 0.9, 0.5)]
        regions = {float(self._paths.t[step]): self._region(slice(step, step + 1)) for step in steps}
        return {t: each for t, each in regions.items() if each.moving} or {0.0: self._region(slice(None))}

    def policy(self) -> Iterator[Parts]:
        policy = self.result.policy
        if policy is None or not (self._paths and self._paths.controls and self._paths.states):
            return
        if self.result.paths == 1 and not (self.result.learned or self._is_endless):
            return  # with no noise it is a sequence of actions, which the controls' pictures show
        moments = self._moments()
        middle, region = list(moments.items())[-1]
        for n, name in enumerate(entries(self._paths.controls, 2)[0][:2] if region.moving else ()):
            actions = {t: partial(_real_column, partial(policy, t), n) for t in moments}
            if len(moments) > 1 and all(each.moving == region.moving[:1] for each in moments.values()):
                lines = {f"t = {t:.3g}": (moments[t], actions[t]) for t in sorted(moments)}
                yield f"Policy for {name}", "Over the states that paths visit.", partial(curves, lines=lines)
            else:
                title = f"Policy for {name}" + f" at t = {middle:.3g}" * (not self._is_endless)
                yield title, region.caption().strip(), partial(curve_or_map, region=region, function=actions[middle])

    def actions(self) -> Iterator[Parts]:
        sample = getattr(self.result.policy, "sample", None)
        if sample is None or not (self._paths and self._paths.controls and self._paths.states):
            return
        t, region = list(self._moments().items())[-1]
        draws = np.asarray(sample(t, np.median(region.points, axis=0), 4000))
        for n, name in enumerate(entries(self._paths.controls, 2)[0][:2]):
            if np.ptp(draws[:, n]) > 0:
                caption = f"Draws from the policy at t = {t:.3g} and the median state."
                yield f"Law of {name}", caption, partial(marks.histogram, values=draws[:, n], across=name)

    def cost(self) -> Iterator[Parts]:
        if self._paths is None or not np.ptp(costs := self._paths.cost) > 1e-9 * np.abs(costs).max():
            return

        def draw(axes: Axes) -> None:
            marks.histogram(axes, costs, self._word)
            axes.axvline(costs.mean(), color=ORANGE, linewidth=1, linestyle="--", label="mean")
            legend(axes)

        yield f"{self._word.capitalize()} of a path", f"Over {len(costs):,} paths.", draw

    def particles(self) -> Iterator[Parts]:
        if not self.result.particles:
            return
        names, values = entries(self.result.particles, 2)

        def posterior(n: int, axes: Axes) -> None:
            marks.histogram(axes, values[0, :, n], names[n])
            if self.result.truth is not None:
                axes.axvline(self.result.truth[-1, n], color=ORANGE, linewidth=1, label="truth")
                legend(axes)

        def by_knot(n: int, axes: Axes) -> None:
            marks.fan(axes, np.arange(len(values)), values[..., n].T, "knot in time", examples=0)
            marks.count_along(axes.xaxis)

        for n, name in enumerate(names[:_MOST]):
            if self.result.mean is not None:
                yield f"Last posterior of {name}", "The filter's particles at the end.", partial(posterior, n)
            elif len(values) > 1:
                yield f"Law of {name}", f"{_BANDS} the particles.", partial(by_knot, n)
            else:
                yield f"Law of {name}", "The particles.", partial(marks.histogram, values=values[0, :, n], across=name)


def _real_column(function: Function, n: int, points: np.ndarray) -> np.ndarray:
    return np.real(function(points))[:, n]


def _steps_worth_showing(paths: Trajectories) -> int:
    """A chain that forgets in a few steps would show nothing but noise over a thousand."""
    values = entries({name: each[:64] for name, each in paths.states.items()}, 2)[1]
    memories = values.var(axis=(0, 1)) / np.mean(np.diff(values, axis=1) ** 2, axis=(0, 1))
    return int(np.clip(20 * np.nan_to_num(memories).max(), 50, len(paths.t)))
