# The default policy. Each knot in time has its own copy of every coefficient.

# States in standard units: `scale` is one over their spread on pilot paths. `limit` is infinite unless
# the policy fails on rare paths far from those that it was trained on. A negative scale marks a state that
# is read in `logs`.
let standardise(x, logs, centre, scale, limit) = clip(((logs if scale < 0 else x) - centre) * scale, -limit, limit)

# An affine map, which carries a regulator of any size, and a layer of neurons for the rest.
let network(z, offset, gain, w, b, c) = offset + gain @ z + avg(c * tanh(w @ z + b))

# The functions below turn the network's output into a feasible action.

let finite(bound) = bound if abs(bound) < inf else 0
let between(share, low, high) = (1 - share) * finite(low) + share * finite(high)

# `share` of the way across a box, or `distance` from its one finite side.
let inside(share, distance, raw, low, high) = clip(
    (between(share, low, high) if high < inf else finite(low) + distance) if low > -inf
    else (finite(high) - distance if high < inf else raw),
    low, high)

# For a box that moves with time or the state, so that the action moves with it.
let follow(raw, low, high) = inside(clip(raw, 0, 1), max(raw, 0), raw, low, high)

# For a box on whose edge the cost is infinite. `size` is 1, or the state that the action uses up.
let approach(raw, low, high, size) = inside(sigmoid(raw), size * exp(min(raw, 80)), raw, low, high)

let into_ball(raw, radius) = raw * (radius / norm(raw) if norm(raw) > radius else 1)

# The nearest point of the simplex. Row i of `larger` marks the entries that are at least v[i].
let larger(v) = outer(v, 0 * v + 1) <= outer(0 * v + 1, v)
let into_simplex(v) = max(v - max((larger(v) @ v - 1) / sum(larger(v), axis = 1)), 0)
