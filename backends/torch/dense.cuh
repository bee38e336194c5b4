// The schedule for large dense models: a block works on its tile of paths together, through shared memory.
// All threads must make the same calls.
#pragma once
#include "numbers.cuh"

constexpr int SIDE = 64;                  // of the square of an outer sum that is in registers at once
constexpr int DEPTH = 128 / sizeof(real);  // the paths that it takes in at once
constexpr int STAGED = 2 * SIDE * (DEPTH + 1);

__shared__ __align__(16) real staged[STAGED];

// result[i] = sum over j of matrix[i * down + j * across] * vector[j], with up to 32 rows in registers at once.
template <int AT_ONCE>
__device__ __noinline__ void matvec(Column result, const real* __restrict__ matrix, whole down, whole across,
                                    Column vector, int rows, int columns) {
    constexpr int PITCH = 36, MOST_COLUMNS = STAGED / PITCH;
    const int thread = threadIdx.x;
    for (int top = 0; top < rows; top += AT_ONCE) {
        real totals[AT_ONCE] = {};
        for (int left = 0; left < columns; left += MOST_COLUMNS) {
            const int width = columns - left < MOST_COLUMNS ? columns - left : MOST_COLUMNS;
            __syncthreads();
            // A warp copies 4 rows of 8 columns, which suits a matrix and its transpose alike.
            for (int j = thread / WARP * 8 + thread % 8; j < width; j += THREADS / 4)
                for (int i = thread / 8 % 4; i < AT_ONCE; i += 4)
                    staged[j * PITCH + i] = top + i < rows ? matrix[(top + i) * down + (left + j) * across] : 0;
            __syncthreads();
#pragma unroll 4
            for (int j = 0; j < width; ++j) {
                const real factor = vector[left + j];
#pragma unroll
                for (int i = 0; i < AT_ONCE; ++i) totals[i] += staged[j * PITCH + i] * factor;
            }
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; ++i)
            if (top + i < rows) result[top + i] = totals[i];
    }
}

// Copies SIDE elements of DEPTH paths, from those at `first`, and zeros beyond `count` elements.
__device__ inline void stage(real* into, const real* first, int count) {
    const int path = threadIdx.x % DEPTH;
    for (int i = threadIdx.x / DEPTH; i < SIDE; i += THREADS / DEPTH)
        into[i * (DEPTH + 1) + path] = i < count ? first[i * THREADS + path] : 0;
}

// totals[i * down + j] += sum over the block's paths of left[i] * right[j]. A thread takes 8 by 4 entries at once.
__device__ __noinline__ void outer_sum(real* totals, whole down, Column left, Column right, int rows, int columns) {
    constexpr int PITCH = DEPTH + 1;
    const int thread = threadIdx.x, row = thread / 16, column = thread % 16;
    real *lefts = staged, *rights = staged + SIDE * PITCH;
    for (int top = 0; top < rows; top += SIDE)
        for (int side = 0; side < columns; side += SIDE) {
            real entries[8][4] = {};
            for (int path = 0; path < THREADS; path += DEPTH) {
                __syncthreads();
                stage(lefts, &left[top] - thread + path, rows - top);
                stage(rights, &right[side] - thread + path, columns - side);
                __syncthreads();
#pragma unroll 4
                for (int p = 0; p < DEPTH; ++p)
#pragma unroll
                    for (int i = 0; i < 8; ++i)
#pragma unroll
                        for (int j = 0; j < 4; ++j)
                            entries[i][j] += lefts[(row + 8 * i) * PITCH + p] * rights[(column + 16 * j) * PITCH + p];
            }
#pragma unroll
            for (int i = 0; i < 8; ++i)
#pragma unroll
                for (int j = 0; j < 4; ++j) {
                    const int r = top + row + 8 * i, c = side + column + 16 * j;
                    if (r < rows && c < columns) totals[r * down + c] += entries[i][j];
                }
        }
}
