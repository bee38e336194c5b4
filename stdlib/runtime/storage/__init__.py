"""Specs and results as files."""
