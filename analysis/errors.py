"""The error that every package raises for bad input, and the wording of messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from analysis.credentials import without_credentials


class InputError(ValueError):
    """Something the user supplied is wrong. Commands print the message and exit with status 2."""


class StorageError(OSError):
    """A sweep cannot store its work. Commands print the message and exit with status 1."""


class ClusterError(RuntimeError):
    """The machines cannot run a sweep. Commands print the message and exit with status 1."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence offering the nearest valid name, or all of them when none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean '{by_folded[nearest[0]]}'?"
    return f"Choose from: {name_some(list(by_folded.values()), 20) or 'nothing'}."


def name_some(names: Sequence[str], limit: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def reason_of(error: BaseException, limit: int = 200) -> str:
    """The first line of a library's error, which names its cause. It may quote a whole URI."""
    return without_credentials(str(error).strip().partition("\n")[0])[:limit]
