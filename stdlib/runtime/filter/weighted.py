"""The bootstrap particle filter. It has no gain and so no error of approximation, but it needs many particles."""

from __future__ import annotations

import numpy as np

from ..numerics.resampling import systematic
from .tracks import Track
from .world import WEIGHTED, World


def weighted_filter(world: World, replicas: int, count: int) -> Track:
    track, cloud = Track(world.steps, world.size), world.start(replicas, count, WEIGHTED)
    random, logs = np.random.default_rng([world.run.seed, WEIGHTED]), np.zeros((replicas, count))
    track.record(0, cloud)
    for step in range(world.steps):
        sensed = world.require_sensed(world.sensor(cloud, step), step)
        track.note_innovation(step, sensed, world.readings[step])
        logs += world.log_likelihood(sensed, step)
        logs -= logs.max(axis=-1, keepdims=True)
        weights = np.exp(np.maximum(logs, -300))
        weights /= weights.sum(axis=-1, keepdims=True)
        effective = 1 / np.square(weights).sum(axis=-1)
        for replica in np.flatnonzero(effective < count / 2):
            cloud[replica] = cloud[replica].take(systematic(weights[replica], random), axis=1)
            logs[replica], weights[replica] = 0, 1 / count
        cloud = world.advance(cloud, step, WEIGHTED)
        track.record(step + 1, cloud, weights)
        track.effective[step + 1] = effective.min()
        world.run.tell("checking", (step + 1) / world.steps)
        world.run.watch.require_time("filtering")
    chosen = np.array([random.permutation(systematic(each, random)) for each in weights])
    track.cloud = np.take_along_axis(cloud, chosen[:, None], axis=-1)
    return track
