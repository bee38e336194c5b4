"""What the samples say about (DV3)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ctlc.drift.search import RADII, Samples

_OUTER = 5  # the shells that stand for infinity
_LEAST_GROWTH = 0.7  # of a rise from shell to shell, as a share of the one before; rises to a limit at least halve
_SHOWN_STATES, _SHOWN_ROWS = 6, 5


@dataclass(frozen=True)
class Verdict:
    holds: bool
    text: str
    failures: np.ndarray  # (points, states)


def judge(samples: Samples, names: list[str]) -> Verdict:
    v, h = samples.values, samples.generated
    shells = [found for n in range(len(RADII)) if (found := np.flatnonzero(samples.shells == n)).size]
    worst = np.array([shell[h[shell].argmax()] for shell in shells], int)
    lowest = np.array([shell[v[shell].argmin()] for shell in shells], int)

    def fails(reason: str, points: np.ndarray) -> Verdict:
        shown = points[np.argsort(v[points], kind="stable")][:_SHOWN_ROWS]
        return Verdict(False, f"(DV3) fails: {reason}\n{_table(samples, names, shown)}", samples.states[:, points].T)

    # Where V itself overflows, nothing can be told.
    if (undefined := np.flatnonzero(np.isnan(v) | (np.isnan(h) & (np.abs(v) < 1e100)))).size:
        return fails("V or H(V) is undefined; if these states cannot occur, declare their bounds", undefined)
    known = np.isfinite(v) & (np.abs(v) < 1e100)
    worst, lowest = (each[[known[shell].all() for shell in shells]] for each in (worst, lowest))
    if (infinite := np.flatnonzero(known & (h == np.inf))).size:
        return fails("e^V has no mean after one step, so V grows too fast for the tails of the noise", infinite)
    if not (samples.shells == len(RADII) - 1).any():
        return Verdict(True, "(DV3) holds: the states are bounded, so C may be all of them", samples.states[:, :0].T)
    if len(worst) < _OUTER:
        return fails("V overflows too near its minimum to be tested", np.flatnonzero(~known))
    if not _diverges(v[lowest[-_OUTER:]]):
        return fails("V does not grow without bound in every direction", lowest[-_OUTER:])
    outer = worst[-_OUTER:]
    if (h[outer[-2:]] >= 0).any():
        return fails("H(V) is not negative far away", outer[h[outer] >= 0])
    if not _diverges(-h[outer]):
        reason = "H(V) is negative far away but does not tend to -inf, so no coercive W exists"
        return fails(reason + "; the weaker geometric drift may still hold", outer)
    return Verdict(True, _certificate(v[known], h[known], v[worst], h[worst]), samples.states[:, :0].T)


def _diverges(values: np.ndarray) -> bool:
    rises = np.diff(values)
    return bool((rises > 1e-9 * np.abs(values[1:])).all() and rises[-1] >= _LEAST_GROWTH**3 * rises[-4])


def _certificate(v: np.ndarray, h: np.ndarray, worst_v: np.ndarray, worst_h: np.ndarray) -> str:
    """Constants that fit the samples, with a power of V as W."""
    floor = _rounded(v.min(), np.floor) if not -1e-6 < v.min() < 10 else 0.0
    lifted, outer = 1 + v - floor, 1 + worst_v[-2:] - floor
    power = np.log(worst_h[-1] / worst_h[-2]) / np.log(outer[1] / outer[0])
    power = max(np.floor(np.nan_to_num(power) * 20 + 0.5) / 20, 0.05)
    ratios = -h / lifted**power
    delta = _rounded(ratios[lifted >= outer.min()].min() / 2, np.floor)
    inside = ratios < delta
    # C reaches the next shell, since nothing was sampled in between.
    edge = v[inside].max(initial=v.min())
    level = _rounded(worst_v[worst_v > 1.001 * edge].min(initial=v.max()), np.ceil)
    b = _rounded((h + delta * lifted**power)[inside].max(initial=0), np.ceil)
    base = "1 + V" + (f" - {floor:g}" if floor > 0 else f" + {-floor:g}" if floor else "")
    return (
        f"(DV3) holds on {len(v):,} sampled states, out to V = {worst_v[-1]:.3g}\n"
        f"  H(V) <= -{delta:g} W + {b:g} 1_C, with W = {base if power == 1 else f'({base})^{power:g}'} "
        f"and C = {{V <= {level:g}}}"
    )


def _rounded(value: float, way: np.ufunc) -> float:
    """To two digits."""
    unit = 10 ** (np.floor(np.log10(abs(value))) - 1) if value else 1
    return float(way(value / unit) * unit)


def _table(samples: Samples, names: list[str], points: np.ndarray) -> str:
    states = samples.states[:, points]
    rows = np.sort(np.argsort(-np.abs(states).max(axis=1), kind="stable")[:_SHOWN_STATES])
    numbers = np.vstack([states[rows], samples.values[points], samples.generated[points]]).T + 0.0
    lines = [[*(names[row] for row in rows), "V", "H(V)"], *([f"{x:.4g}" for x in line] for line in numbers)]
    width = max(len(cell) for line in lines for cell in line) + 2
    return "\n".join("".join(cell.rjust(width) for cell in line) for line in lines)
