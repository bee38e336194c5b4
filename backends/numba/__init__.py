"""The CPU target: SIMD kernels compiled by numba."""
