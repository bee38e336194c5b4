"""Kernels for a finite horizon: the closed loop, its forward run and its gradient."""
