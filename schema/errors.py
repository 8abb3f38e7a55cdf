"""Errors whose message is one sentence for the user."""

from collections.abc import Iterable
from difflib import get_close_matches

from .text import printable, shortened

_LONGEST_MESSAGE = 1000


class GaplabError(Exception):
    """Something failed on the way."""

    exit_status = 1


class InputError(GaplabError):
    """The request cannot be met as it stands."""

    exit_status = 2

    def __init__(self, message: str) -> None:
        # It quotes the input, which may be anything.
        super().__init__(printable(shortened(message, _LONGEST_MESSAGE)))


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. `result` holds what had been done by then."""

    def __init__(self, result: object) -> None:
        super().__init__()
        self.result = result


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the `known`."""
    known, name = list(known), shortened(name, 100)
    if not known:
        return InputError(f"There is no {what} '{name}', nor any other.")
    if close := get_close_matches(name.lower(), known, n=1):
        return InputError(f"There is no {what} '{name}': did you mean '{close[0]}'?")
    return InputError(f"There is no {what} '{name}': choose from {', '.join(known)}.")
