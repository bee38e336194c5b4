"""The two ways in which a call fails."""


class SpecError(ValueError):
    """A mistake in a spec, or in the call that runs it."""


class SolveError(RuntimeError):
    """A run that failed, or whose answer could not be trusted."""
