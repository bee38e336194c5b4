"""Kernels for an infinite horizon: the chain, its features and their traces."""
