"""Recognises linear-quadratic and convex problems from their graphs."""
