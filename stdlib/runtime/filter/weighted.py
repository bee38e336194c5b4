"""The bootstrap particle filter. It has no gain and so no error of approximation, but it needs many particles."""

from __future__ import annotations

import numpy as np

from ..numerics.resampling import systematic
from .clouds import Mover
from .tracks import Track
from .world import WEIGHTED, World

_WIDEST_OFFSET = 8  # of the log of the mean weight; beyond it, the kernel's floor on weights would show


def weighted_filter(world: World, replicas: int, count: int) -> Track:
    track, mover = Track(world), Mover(world, "weighted", WEIGHTED, replicas, count)
    random, to_numpy = np.random.default_rng([world.run.seed, WEIGHTED]), world.run.device.to_numpy
    logs = mover.zeros(1)
    track.record(cloud := mover.start({"log weights": logs, "log offsets": mover.zeros()}))
    while cloud.step < world.steps:
        logs, total = cloud.outputs["new log weights"], to_numpy(cloud.outputs["weight sum"])
        effective, offsets = total * total / to_numpy(cloud.outputs["weight squares"]), np.log(total / count)
        for replica in np.flatnonzero(~((effective >= count / 2) & (np.abs(offsets) < _WIDEST_OFFSET))).tolist():
            weights = _weights(to_numpy(logs[replica]))
            parents, effective[replica] = systematic(weights, random), weights.sum() ** 2 / np.square(weights).sum()
            cloud.states[replica] = world.upload(to_numpy(cloud.states[replica]).take(parents, axis=1))
            logs[replica] = offsets[replica] = 0
        cloud = mover.move(cloud, {"log weights": logs, "log offsets": world.upload(offsets)}, advances=True)
        track.record(cloud)
        track.effective[cloud.step] = effective.min()
        world.tell("checking", cloud.step)
    chosen = np.array([random.permutation(systematic(_weights(each), random)) for each in to_numpy(logs)])
    track.cloud = np.take_along_axis(to_numpy(cloud.states), chosen[:, None], axis=-1)
    return track


def _weights(logs: np.ndarray) -> np.ndarray:
    return np.exp(np.maximum(logs - logs.max(), -300))
