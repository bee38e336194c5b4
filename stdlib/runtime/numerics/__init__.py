"""Numerical methods that know nothing of a problem."""
