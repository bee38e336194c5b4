"""Syntax tree to checked problem, derivatives, kernel program and package."""
