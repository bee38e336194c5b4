"""Kernel program to source text, one folder a target."""
