"""A cost to go that is an exponential of the standardised states, as under a power or an exponential utility.

Its slope spans orders of magnitude, so least squares would leave nothing of the curvature where the slope is small.
"""

from __future__ import annotations

import numpy as np

_FLATTEST = 0.02  # rate, below which a quadratic does as well
_NOISIEST = 0.5  # of an adjoint, as a share of itself
_UNSEEN, _MOST_UNSEEN = 2e-4, 0.05  # a misfit that is let pass, as a share of the adjoint
_SIGNIFICANT = 10  # noise variances


def exponential(z: np.ndarray, slopes: np.ndarray) -> tuple[float, np.ndarray] | None:
    """The weight and the rates with which weight * exp(rates . z) has these slopes (d, n) but for noise, if any do."""
    size, count = z.shape
    leading = slopes[main := int(np.abs(slopes).sum(axis=1).argmax())]
    if count < 40 * size or not (leading * np.sign(leading[0]) > 0).all():
        return None
    affine = np.vstack([np.ones(count), z]).T
    rates = np.linalg.lstsq(affine, np.log(np.abs(leading)))[0][1:]
    if not abs(rates[main]) > _FLATTEST:
        return None
    ratios = slopes * np.exp(-rates @ z) / rates[main]
    weight = float(ratios[main].mean())
    misses = ratios / weight - (rates / rates[main])[:, None]
    shapes = np.vstack([affine.T, z * z, np.abs(z), np.tanh(2 * z)]).T
    explained = shapes @ np.linalg.lstsq(shapes, misses.T)[0]
    noise, misfit = np.square(misses.T - explained).sum() / count, np.square(explained).sum() / count
    harmless = min(_UNSEEN * np.exp(2 * np.abs(rates).sum()), _MOST_UNSEEN)  # the steeper, the worse kinks would do
    allowed = harmless**2 + _SIGNIFICANT * noise * shapes.shape[1] / count
    return (weight, rates) if noise < _NOISIEST**2 and misfit <= allowed else None
