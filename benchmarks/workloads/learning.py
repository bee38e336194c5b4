"""The four episodic learners, and fit, on linear-quadratic problems in which all of A and B is unknown.

Each JAX version is the same algorithm, written for such a problem alone and compiled as one function.
"""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from timing import SPECS, best_time

import ctlc

from . import Workload

EPISODES, REPLICAS, LOGGED = 4096, 32, 4096
FIT_REPEATS = 30  # on both sides: runs this short are slower until the caches have settled
CHUNKS = (4, 8)  # episodes side by side; 1 takes three times as long, and 2 about as long


@dataclass(frozen=True, eq=False)
class Plant:
    spec: str
    truth: np.ndarray  # A beside B
    prior: np.ndarray  # their mean
    doubt: float
    start: np.ndarray
    prices: np.ndarray  # of the squares of the states and of the actions
    steps: int
    dt: float
    sigma: float

    @property
    def d(self):
        return len(self.truth)

    def solve(self, algorithm, **options):
        return ctlc.compile(SPECS / f"{self.spec}.ctl").solve(algorithm, **options)


def plant(spec, a, b, prior_b, doubt, start, prices, steps, dt, sigma):
    prior, prices = np.hstack([0 * np.array(a), prior_b]), np.repeat(prices, np.shape(b))
    return Plant(spec, np.hstack([a, b]), prior, doubt, np.array(start, float), prices, steps, dt, sigma)


def times(a, b):
    """Products of small matrices with the replica last, which XLA fuses better than it does batched matmul."""
    return (a[:, :, None] * b[None]).sum(1)


def inverse(m):
    if len(m) == 2:
        rows = jnp.array([[m[1, 1], -m[1, 0]], [-m[0, 1], m[0, 0]]])
    else:
        rows = jnp.stack([jnp.cross(m[(i + 1) % 3], m[(i + 2) % 3], axis=0) for i in range(3)])
    return rows / (rows[0] * m[0]).sum(0)


def plan(p, theta):
    """The gains for each estimate (d, d + actions, replicas), the dither, and the true costs without and with it."""
    d, eye = p.d, np.eye(*p.truth.shape)[..., None]

    def whole(value, theta):
        move = eye + p.dt * theta
        return p.dt * np.diag(p.prices)[..., None] + times(move.swapaxes(0, 1), times(value, move))

    def step(values, _):
        believed, true = whole(values[0], theta), whole(values[1], jnp.asarray(p.truth)[..., None])
        gain = -times(inverse(believed[d:, d:]), believed[d:, :d])
        lift = jnp.concatenate([jnp.broadcast_to(eye[:, :d], values[0].shape), gain])
        after = believed[:d, :d] + times(believed[:d, d:], gain), times(lift.swapaxes(0, 1), times(true, lift))
        noise = [p.sigma**2 * p.dt * jnp.trace(value) for value in values]
        return after, (gain, noise, [jnp.diagonal(each)[:, d:].T for each in (believed, true)])

    zero = jnp.zeros((d, d, theta.shape[-1]))
    (_, first), (gains, noise, curvature) = jax.lax.scan(step, (zero, zero), length=p.steps, reverse=True)
    variance = noise[0].sum(0) / gains.shape[1] / curvature[0].sum(0)
    cost = noise[1].sum(0) + (np.outer(p.start, p.start)[..., None] * first).sum((0, 1))
    return gains, jnp.sqrt(variance), cost, cost + (variance * curvature[1].sum(0)).sum(0)


def episodes(p, key, gains, dither, weights):
    """The sums of products of (states, actions, steps), and of the costs, over episodes that have these weights."""

    def step(x, inputs):
        gain, noise, extra = inputs
        z = jnp.concatenate([x, (gain[:, :, None] * x[None]).sum(1) + extra])
        change = p.dt * (p.truth[..., None, None] * z[None]).sum(1) + p.sigma * p.dt**0.5 * noise
        return x + change, jnp.concatenate([z, change])

    keys, batch, n = jax.random.split(key), (len(weights), REPLICAS), len(p.prices)
    extra = jnp.zeros(p.steps) if dither is None else dither * jax.random.normal(keys[1], (*gains.shape[:2], *batch))
    start = jnp.broadcast_to(p.start[:, None, None], (p.d, *batch))
    tape = jax.lax.scan(step, start, (gains, jax.random.normal(keys[0], (p.steps, p.d, *batch)), extra))[1]
    products = jnp.stack([((tape * tape[:, j : j + 1]).sum(0) * weights[:, None]).sum(1) for j in range(n)], axis=1)
    return products, p.dt * (p.prices[:, None] * jnp.diagonal(products).T).sum(0)


def posterior(p, sums):
    """The precision of each row of the unknowns, and its product with their mean, with the replica first."""
    n = len(p.prices)
    return np.eye(n) / p.doubt**2 + p.dt / p.sigma**2 * sums[:n].T, p.prior.T / p.doubt**2 + sums[n:].T / p.sigma**2


def rounds(algorithm):
    """The first episode and the length of each run of episodes that share a plan."""
    firsts = [0]
    while firsts[-1] < EPISODES:
        firsts.append(firsts[-1] + (len(firsts) if algorithm == "pege" else max(1, firsts[-1] // 32)))
    return np.array(firsts[:-1]), np.diff(firsts)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def learn(p, algorithm, chunk, key):
    """Each replica's expected and pathwise regret after the last episode. `chunk` episodes run side by side."""
    best = plan(p, jnp.asarray(p.truth)[..., None])[2]

    def one_round(carry, inputs):
        (sums, spent, regret), (first, length, key) = carry, inputs
        precision, score = posterior(p, sums)
        if algorithm == "thompson":
            score += jnp.linalg.cholesky(precision) @ jax.random.normal(jax.random.fold_in(key, EPISODES), score.shape)
        gains, dither, plain, dithered = plan(p, jnp.linalg.solve(precision, score).T)
        count = jnp.minimum(length - (algorithm == "pege"), EPISODES - first)

        def add(totals, key, explores, weights):
            run = functools.partial(episodes, p, key, gains, weights=weights)
            if explores is None:
                found, explores = run(None), False
            else:
                found = jax.lax.cond(explores.any(), lambda: run(dither[:, None] * explores), lambda: run(None))
            gaps = (weights[:, None] * (jnp.where(explores, dithered, plain) - best)).sum(0)
            return totals[0] + found[0], totals[1] + found[1], totals[2] + gaps

        def batch(n, totals):
            (noise, coins), places = jax.random.split(jax.random.fold_in(key, n + 1)), n * chunk + jnp.arange(chunk)
            explores = jax.random.uniform(coins, (chunk, REPLICAS)) < (1.0 + first + places[:, None]) ** -0.5
            return add(totals, noise, explores if algorithm == "epsilon_greedy" else None, 1.0 * (places < count))

        totals = jax.lax.fori_loop(0, -(-count // chunk), batch, (sums, spent, regret))
        if algorithm == "pege":
            weight = 1.0 * (first + count < EPISODES)
            products, cost = episodes(p, jax.random.fold_in(key, 0), gains, dither[:, None], weight[None])
            totals = totals[0] + products, totals[1] + cost, totals[2] + weight * (dithered - best)
        return totals, None

    (firsts, lengths), n = rounds(algorithm), len(p.prices)
    start = (jnp.zeros((n + p.d, n, REPLICAS)), jnp.zeros(REPLICAS), jnp.zeros(REPLICAS))
    _, spent, regret = jax.lax.scan(one_round, start, (firsts, lengths, jax.random.split(key, len(firsts))))[0]
    return regret, spent - EPISODES * best


def learner_time(p, algorithm) -> float:
    runs = [lambda n=n: np.asarray(learn(p, algorithm, n, jax.random.key(0))[0]) for n in CHUNKS]
    theirs, ours = runs[0](), p.solve(algorithm, episodes=EPISODES, replicas=REPLICAS).regret
    error = np.hypot(ours.stderr[-1], theirs.std() / REPLICAS**0.5)
    assert abs(theirs.mean() - ours.mean[-1]) < 4 * error, "the two sides must solve the same problem"
    return min(best_time(run, 2) for run in runs)


@functools.partial(jax.jit, static_argnums=(0, 1))
def fit(p, by_matmul, states, actions):
    """The posterior, how far each state's steps stray, and the greedy policy with its cost."""
    rows, n = jnp.concatenate([states[:, :-1], actions, jnp.diff(states, axis=1)], axis=2), len(p.prices)
    rows = rows.reshape(-1, n + p.d)
    sums = rows.T @ rows if by_matmul else jnp.stack([(rows * rows[:, j : j + 1]).sum(0) for j in range(n + p.d)])
    precision, score = posterior(p, sums[:, :n])
    theta = jnp.linalg.solve(precision, score).T
    residual = jnp.concatenate([-p.dt * theta, jnp.eye(p.d)], axis=1)
    return theta, jnp.linalg.inv(precision), jnp.diag(residual @ sums @ residual.T), plan(p, theta[..., None])


@functools.cache
def logs(p):
    random = np.random.default_rng(0)
    actions, states = random.normal(size=(LOGGED, p.steps, len(p.prices) - p.d)), [np.tile(p.start, (LOGGED, 1))]
    for action in actions.swapaxes(0, 1):
        drift = np.hstack([states[-1], action]) @ p.truth.T
        states.append(states[-1] + p.dt * drift + p.sigma * p.dt**0.5 * random.normal(size=drift.shape))
    return {"states": np.stack(states, axis=1), "actions": actions}


def fit_time() -> float:
    """Both sides start from numpy's arrays."""
    runs = [lambda way=way: jax.block_until_ready(fit(WING, way, **logs(WING))) for way in (True, False)]
    ours = WING.solve("fit", **logs(WING)).learned
    assert np.allclose(runs[0]()[0], np.hstack([ours["A"], ours["B"]]), atol=1e-3), "the posteriors must agree"
    return min(best_time(run, FIT_REPEATS) for run in runs)


A3 = [[1, 0.5, 0], [0, 1, 0.5], [0.2, 0, 1]]
A2, B2 = [[-0.4, 0.3], [0.6, 0.2]], [[1, 0], [0.3, 0.7]]
A4 = [[-0.3, 1, 0, 0], [-1, -0.2, 0.4, 0], [0, 0, -0.1, 1], [0.5, 0, -2, -0.3]]
B4 = [[0, 0], [1, 0.2], [0, 0], [0, 0.8]]
THREE = plant("three_states", A3, np.eye(3), np.zeros((3, 3)), 1, [0, 0, 0], [0.1, 1], 75, 0.02, 0.5)
TANKS = plant("two_tanks", A2, B2, np.eye(2), 1, [1, -0.5], [1, 0.5], 50, 0.04, 0.4)
WING = plant("wing", A4, B4, np.zeros((4, 2)), 2, [1, 0, -1, 0], [1, 0.5], 100, 0.04, 0.3)
LEARNERS = [
    ("three_states", "pege", THREE),
    *((name, name, TANKS) for name in ("greedy", "epsilon_greedy", "thompson")),
]
WORKLOADS = [
    *(
        Workload(
            name,
            algorithm,
            p.spec,
            p.d,
            "4,096 episodes in each of 32 replicas",
            functools.partial(learner_time, p, algorithm),
            {"episodes": EPISODES, "replicas": REPLICAS},
        )
        for name, algorithm, p in LEARNERS
    ),
    Workload(
        "fit",
        "fit",
        "wing",
        4,
        "24 unknowns from 4,096 episodes of 100 steps",
        fit_time,
        logs(WING),
        timed=functools.partial(best_time, repeats=FIT_REPEATS),
    ),
]
