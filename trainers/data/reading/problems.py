"""Collects what is wrong with a data set, and what was left out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from analysis.errors import InputError


@dataclass(frozen=True)
class Problem:
    """One finding about a data set. An error makes a study refuse the set."""

    severity: Literal["error", "warning"]
    message: str
    names: tuple[str, ...] = ()
    """All the images or identities concerned. The message names only the first few."""


@dataclass
class Problems:
    """Where readers report faults. A study stops at the first error, and `inspect` lists all."""

    keep_going: bool = False
    """Whether reading goes on after an error, without the faulty part, to find the others."""
    found: list[Problem] = field(default_factory=list)
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)
    """How many images were left out, by reason and then by group."""

    def error(self, message: str, names: Sequence[str] = ()) -> None:
        """Raise an InputError, or record it if `keep_going`.

        Call this only where the reader can go on without the faulty part. Otherwise raise directly.
        """
        if not self.keep_going:
            raise InputError(message)
        self.found.append(Problem("error", message, tuple(names)))

    def warn(self, message: str, names: Sequence[str] = ()) -> None:
        self.found.append(Problem("warning", message, tuple(names)))

    @property
    def warnings(self) -> list[str]:
        return [problem.message for problem in self.found if problem.severity == "warning"]
