"""The torch back end: tensor operations on the CPU, and fused CUDA kernels."""
