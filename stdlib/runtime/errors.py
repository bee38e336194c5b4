"""The two ways in which a call fails, and how a message names its place."""

Place = tuple[str, str]  # "lq.ctl, line 4", and the excerpt with its caret
UNDEFINED = (
    "look for a log or root of a negative number, a division by zero, or an index out of range; "
    "a step can end below zero, so write sqrt(max(x, 0))"
)


class SpecError(ValueError):
    """A mistake in a spec, or in the call that runs it."""


class SolveError(RuntimeError):
    """A run that failed, or whose answer could not be trusted."""


def located(place: Place, message: str, hint: str = "") -> str:
    return f"{place[0]}: {message}\n{place[1]}" + (f"\nhint: {hint}" if hint else "")
