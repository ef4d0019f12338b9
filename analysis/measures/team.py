"""The processes that score one data set together."""

from collections.abc import Iterator
from typing import TypeVar

Value = TypeVar("Value")


class Team:
    """This class is a process that works alone. `trainers/ranks.py` has that of several."""

    rank, count = 0, 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def collect(self, own: Value) -> Iterator[Value]:
        """On the first rank, the other ranks' values in order. All ranks iterate to the end."""
        return iter(())


ALONE = Team()
