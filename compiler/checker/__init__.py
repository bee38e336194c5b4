"""Syntax tree to checked problem: names, shapes and meanings."""
