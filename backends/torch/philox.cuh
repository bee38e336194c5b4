// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011) and Box-Muller, by the formulas that every back end shares.
//
// Block b of a path encrypts the counter (path, b, stream, sweep) with the seed. With u(w) = (w + 1/2) / 2^32, its words
// give four uniforms, or four normals: r cos(2 pi u(w1)) and r sin(2 pi u(w1)) with r = sqrt(-2 log u(w0)), and so on.
#pragma once
#include "numbers.cuh"

struct Philox {
    unsigned path, sweep;
    unsigned long long seed;

    __device__ __forceinline__ void encrypt(unsigned block, unsigned stream, unsigned (&words)[4]) const {
        unsigned c0 = path, c1 = block, c2 = stream, c3 = sweep, k0 = unsigned(seed), k1 = unsigned(seed >> 32);
#pragma unroll
        for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
            const unsigned long long p0 = 0xD2511F53ull * c0, p1 = 0xCD9E8D57ull * c2;
            c0 = unsigned(p1 >> 32) ^ c1 ^ k0, c1 = unsigned(p1);
            c2 = unsigned(p0 >> 32) ^ c3 ^ k1, c3 = unsigned(p0);
        }
        words[0] = c0, words[1] = c1, words[2] = c2, words[3] = c3;
    }
};

constexpr double WORD = 1.0 / 4294967296.0;

__device__ inline void uniform(unsigned word, double& u) { u = (word + 0.5) * WORD; }
__device__ inline void uniform(unsigned word, float& u) { u = fminf((word + 0.5f) * float(WORD), 0.99999994f); }

__device__ inline void normal_pair(unsigned first, unsigned second, double& x, double& y) {
    const double radius = sqrt(-2 * log((first + 0.5) * WORD));
    sincospi((second + 0.5) * (2 * WORD), &y, &x);
    x *= radius, y *= radius;
}

// The hardware's log, sine and cosine are good to about 2^-21 in absolute terms. That is too little only for
// a logarithm near 0, which a series supplies.
__device__ inline void normal_pair(unsigned first, unsigned second, float& x, float& y) {
    const float gap = (~first + 0.5f) * float(WORD);  // 1 - u
    const float series = gap * (2 + gap * (1 + gap * (2.f / 3 + gap * (0.5f + gap * (0.4f + gap * (1.f / 3))))));
    const float radius = sqrtf(gap < 0.0625f ? series : -2 * __logf((first + 0.5f) * float(WORD)));
    const float angle = int(second) * float(6.283185307179586 * WORD);  // read as signed, it lies within half a turn
    x = radius * __cosf(angle), y = radius * __sinf(angle);
}

// These write 4 * BLOCKS numbers into an array or a Column.
template <int BLOCKS, class Numbers>
__device__ __forceinline__ void fill_uniform(Numbers& numbers, const Philox& philox, unsigned stream, whole first) {
#pragma unroll(BLOCKS <= 4 ? BLOCKS : 1)
    for (int b = 0; b < BLOCKS; ++b) {
        unsigned words[4];
        philox.encrypt(unsigned(first + b), stream, words);
        for (int j = 0; j < 4; ++j) uniform(words[j], numbers[4 * b + j]);
    }
}

template <int BLOCKS, class Numbers>
__device__ __forceinline__ void fill_normal(Numbers& numbers, const Philox& philox, unsigned stream, whole first) {
#pragma unroll(BLOCKS <= 4 ? BLOCKS : 1)
    for (int b = 0; b < BLOCKS; ++b) {
        unsigned words[4];
        real drawn[4];
        philox.encrypt(unsigned(first + b), stream, words);
        normal_pair(words[0], words[1], drawn[0], drawn[1]);
        normal_pair(words[2], words[3], drawn[2], drawn[3]);
        for (int j = 0; j < 4; ++j) numbers[4 * b + j] = drawn[j];
    }
}
