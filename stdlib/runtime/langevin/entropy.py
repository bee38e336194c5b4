"""The differential entropy of the laws behind clouds of particles."""

from __future__ import annotations

import math

import numpy as np

_NEIGHBOUR = 4
_MOST_COMPARED = 1024  # particles of one cloud
_MOST_DIMENSIONS_COMPARED = 12  # beyond it, neighbours say little


def cloud_entropies(clouds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (clouds, particles, size): each entropy, and the error that it adds to the flow's objective.

    The entropy is that of the fitted Gaussian, less what nearest neighbours show of another shape. At the Gibbs law
    the first-order noise of the fit cancels that of the cost, so only the second order counts as error.
    """
    from scipy import special

    _, count, size = clouds.shape
    if count < 2:
        return np.full(len(clouds), math.nan), np.full(len(clouds), math.nan)
    correlated = count > 2 * size
    white, log_volume = _whitened(clouds, correlated)
    freedoms = count - 1 - (np.arange(size) if correlated else np.zeros(size))
    bias = (special.digamma(freedoms / 2) - math.log((count - 1) / 2)).sum() / 2
    entropies = size / 2 * math.log(2 * math.pi * math.e) + log_volume - bias
    errors = np.full(len(clouds), math.sqrt(size * (size + 3)) / (2 * count))
    if correlated and size <= _MOST_DIMENSIONS_COMPARED and count > 4 * _NEIGHBOUR:
        gaussians = np.random.default_rng(0).standard_normal((max(32, len(clouds)), count, size))
        control = _neighbour_entropies(_whitened(gaussians, True)[0])
        shapes = _neighbour_entropies(white) - control.mean()
        if shapes.mean() < -3 * control.std() * math.sqrt(1 / len(clouds) + 1 / len(control)):
            return entropies + shapes, np.hypot(errors, 1.5 * control.std())
    return entropies, errors


def _whitened(clouds: np.ndarray, correlated: bool) -> tuple[np.ndarray, np.ndarray]:
    """Clouds with unit covariance, and the log of the volume by which each was shrunk."""
    spread = clouds.std(axis=1, ddof=1, keepdims=True)
    white, log_volume = (clouds - clouds.mean(axis=1, keepdims=True)) / spread, np.log(spread[:, 0]).sum(axis=1)
    if not correlated or not np.isfinite(white).all():
        return np.nan_to_num(white), log_volume
    variances, axes = np.linalg.eigh(np.einsum("kni,knj->kij", white, white) / (clouds.shape[1] - 1))
    variances = np.maximum(variances, 1e-30)
    return np.einsum("kni,kij->knj", white, axes / np.sqrt(variances)[:, None]), log_volume + np.log(variances).sum(
        1
    ) / 2


def _neighbour_entropies(clouds: np.ndarray) -> np.ndarray:
    """Kozachenko and Leonenko's estimate, up to a constant of the clouds' shape."""
    from scipy import spatial

    found = []
    for cloud in clouds[:, :_MOST_COMPARED]:
        distances = spatial.KDTree(cloud).query(cloud, [_NEIGHBOUR + 1])[0]
        found.append(cloud.shape[1] * np.log(np.maximum(distances, 1e-12)).mean())
    return np.array(found)
