"""Spec text to syntax tree: the grammar, the parser and located errors."""
