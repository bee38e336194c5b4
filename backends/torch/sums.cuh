// Sums over the paths of a block, in a fixed order and without atomics. All threads must make the same calls.
//
// Terms wait in shared memory, a row for each. When the rows are full, each lane of a warp adds up the warp's part of
// one row. That takes two accesses a term, where shuffles take five, and the totals reach device memory together.
#pragma once
#include "numbers.cuh"

constexpr int ROWS = 128 / sizeof(real);
constexpr int WARPS = THREADS / WARP;

__shared__ real waiting_terms[ROWS][THREADS + 1];  // with the padding, lanes that read a row each hit different banks

// Thread r knows the `place` among the block's `totals` that row r is for.
__device__ __noinline__ void add_rows(real* totals, int rows, int place) {
    __shared__ real by_warp[WARPS][ROWS];
    __shared__ int places[ROWS];
    const int thread = threadIdx.x, warp = thread / WARP, lane = thread % WARP;
    __syncthreads();
    if (lane < rows) {
        const real* terms = &waiting_terms[lane][warp * WARP];
        real even = 0, odd = 0;
        for (int n = 0; n < WARP; n += 2) even += terms[n], odd += terms[n + 1];
        by_warp[warp][lane] = even + odd;
    }
    if (thread < rows) places[thread] = place;
    __syncthreads();
    if (thread >= rows) return;
    real total = 0;
    for (int w = 0; w < WARPS; ++w) total += by_warp[w][thread];
    bool first = true;  // of the rows for one place, the first takes in the others
    for (int row = 0; row < rows; ++row) {
        if (places[row] != place || row == thread) continue;
        first &= thread < row;
        for (int w = 0; w < WARPS; ++w) total += by_warp[w][row];
    }
    if (first) totals[place] += total;
}

struct Sums {
    real* totals;  // the block's own, in device memory
    int rows, place;

    __device__ __forceinline__ void flush() {
        add_rows(totals, rows, place);
        rows = 0;
    }

    // Makes room for the next `terms` calls of `add`.
    __device__ __forceinline__ void reserve(int terms) {
        if (rows + terms > ROWS) flush();
    }

    __device__ __forceinline__ void add(whole index, real term) {
        waiting_terms[rows][threadIdx.x] = term;
        place = int(threadIdx.x) == rows ? int(index) : place;
        ++rows;
    }
};
