"""Collects what is wrong with a data set, and what was left out of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from analysis.errors import InputError


@dataclass(frozen=True)
class Problem:
    # An error makes a study refuse the set.
    severity: Literal["error", "warning"]
    message: str
    # All the images or identities concerned. The message names only the first few.
    names: tuple[str, ...] = ()


@dataclass
class Problems:
    # Whether reading goes on after an error, without the faulty part, so as to find the others.
    keep_going: bool = False
    found: list[Problem] = field(default_factory=list)
    # Images left out, by reason and then by group.
    left_out: dict[str, dict[str, int]] = field(default_factory=dict)

    def error(self, message: str, names: Sequence[str] = ()) -> None:
        """Raises InputError, unless `keep_going`. What cannot be read past is raised directly."""
        if not self.keep_going:
            raise InputError(message)
        self.found.append(Problem("error", message, tuple(names)))

    def warn(self, message: str, names: Sequence[str] = ()) -> None:
        self.found.append(Problem("warning", message, tuple(names)))

    @property
    def warnings(self) -> list[str]:
        return [problem.message for problem in self.found if problem.severity == "warning"]
