"""langevin and simulate from 1 to 1,000 states."""

import jax
import jax.numpy as jnp
import numpy as np
import peers

from . import Workload
from .control import SEARCH, iteration_time

PARTICLES, SWEEP_STEPS, BASKET_STEPS = 32, 25, 50


def wells_variants(d, paths):
    rng, dt = np.random.default_rng(0), 1 / SWEEP_STEPS
    shapes = ((PARTICLES, d), (PARTICLES, 1), (PARTICLES, d))
    weights = [jnp.array(rng.normal(size=(SWEEP_STEPS, *shape))) for shape in shapes]
    for remat, chunk, unroll in peers.sweep_variants(paths):

        def loss(weights, key, m, remat=remat, unroll=unroll):
            def step(carry, inputs):
                (x, cost), (w, b, c, k) = carry, inputs
                u = c.T @ jnp.tanh(w @ x / d**0.5 + b) / PARTICLES
                drift = x - x**3 + 0.5 * (x.mean(0) - x) + u
                noise = 0.4 * dt**0.5 * jax.random.normal(k, x.shape)
                return (x + drift * dt + noise, cost + (x * x + u * u).sum(0) * dt), None

            start = jnp.cos(jnp.arange(d))[:, None] * jnp.ones(m), jnp.zeros(m)
            return peers.scan(step, start, (*weights, jax.random.split(key, SWEEP_STEPS)), remat, unroll)[1].mean()

        yield peers.gradient(loss, weights, paths, chunk)


def basket_variants(d, paths):
    dt, vol = 1 / BASKET_STEPS, (0.2 + 0.1 * np.cos(np.arange(d)))[:, None]
    for chunk in (paths, paths // 8, paths // 64):

        def price(key, chunk=chunk):
            def step(carry, k):
                (s, average), n = carry, jax.random.normal(k, (d + 1, chunk)) * dt**0.5
                return (s * (1 + 0.02 * dt + vol * (0.8 * n[:d] + 0.6 * n[d])), average + s.mean(0) * dt), None

            start = jnp.full((d, chunk), 100.0), jnp.zeros(chunk)
            return jnp.maximum(peers.scan(step, start, jax.random.split(key, BASKET_STEPS))[1] - 100, 0).mean()

        yield jax.jit(lambda key, price=price, n=paths // chunk: jax.lax.map(price, jax.random.split(key, n)).mean())


def wells(d, paths):
    def rival():
        return peers.best_of(wells_variants(d, paths), 3)

    work = f"an iteration: {paths:,} paths, {SWEEP_STEPS} steps, {PARTICLES} particles"
    flops = 2 * 6 * PARTICLES * d * SWEEP_STEPS * paths if d >= 100 else None
    options = SEARCH | {"paths": paths}
    return Workload(f"wells_{d}", "langevin", "wells", d, work, rival, options, {"d": d}, iteration_time, flops)


def basket(d, paths):
    def rival():
        return peers.best_of(basket_variants(d, paths), 2)

    work = f"{paths:,} paths of {BASKET_STEPS} steps"
    return Workload(f"basket_{d}", "simulate", "basket", d + 1, work, rival, {"paths": paths}, {"d": d})


WORKLOADS = [wells(1, 8192), wells(10, 4096), wells(1000, 256), basket(10, 65536), basket(1000, 1024)]
