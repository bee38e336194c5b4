// Types, and the functions whose meaning in C is not numpy's. The compiler is given -DREAL=float or -DREAL=double.
#pragma once

typedef REAL real;
typedef long long whole;

constexpr int THREADS = 128;  // the paths of a tile, which one block runs together
constexpr int WARP = 32;

// One path's array in device memory. Neighbouring paths hold neighbouring addresses, so a warp's accesses coalesce.
struct Column {
    real* start;
    __device__ real& operator[](whole index) const { return start[index * THREADS]; }
    __device__ Column operator+(whole offset) const { return {start + offset * THREADS}; }
};

// An element of four. Indexing them at run time would move them from registers to memory.
__device__ inline real pick(const real (&four)[4], whole index) {
    return index & 2 ? (index & 1 ? four[3] : four[2]) : (index & 1 ? four[1] : four[0]);
}

__device__ inline real infinity() { return real(__longlong_as_double(0x7ff0000000000000LL)); }
__device__ inline real not_a_number() { return real(__longlong_as_double(0x7ff8000000000000LL)); }

// NaN gives 0, so that a path that has diverged still indexes safely.
__device__ inline whole to_index(real x) { return x == x ? int(x) : 0; }

// Unlike fmin and fmax, these keep a NaN.
__device__ inline real minimum(real a, real b) { return a < b || a != a ? a : b; }
__device__ inline real maximum(real a, real b) { return a > b || a != a ? a : b; }

__device__ inline real sigmoid(real x) {
    const real small = exp(-fabs(x));
    return (x < 0 ? small : real(1)) / (small + 1);
}

__device__ inline real softplus(real x) { return maximum(x, 0) + log1p(exp(-fabs(x))); }

__device__ inline real modulo(real a, real b) {
    const real rest = fmod(a, b);
    return rest == 0 ? copysign(real(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

__device__ inline real floor_divide(real a, real b) {
    if (b == 0) return a / b;
    const real rest = fmod(a, b);
    const real quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    const real below = floor(quotient);  // the quotient is whole but for rounding
    return quotient - below > real(0.5) ? below + 1 : below;
}
