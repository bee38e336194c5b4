"""The driver of langevin."""
