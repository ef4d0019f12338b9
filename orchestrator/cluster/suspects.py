"""Which nodes keep failing."""

from collections import defaultdict
from dataclasses import dataclass

_STRIKES_TO_AVOID = 2
SECONDS_REMEMBERED = 3600


@dataclass(frozen=True)
class _Strike:
    time: float
    trial: str
    message: str


class Suspects:
    """A node is suspect while it has failed twice within the last hour. Times are in seconds."""

    def __init__(self) -> None:
        self._strikes: dict[str, list[_Strike]] = defaultdict(list)

    def blame(self, node: str, trial: str, message: str, began: float, now: float) -> None:
        """One mishap ends all of a node's trials. So only one that began after it counts anew."""
        strikes = self._strikes[node]
        if not strikes or began >= strikes[-1].time:
            strikes.append(_Strike(now, trial, message))

    def pardon(self, trial: str) -> None:
        """A trial that failed wherever it ran says nothing about those nodes."""
        for strikes in self._strikes.values():
            strikes[:] = [strike for strike in strikes if strike.trial != trial]

    def at(self, now: float) -> dict[str, str]:
        """The suspects' ids, each with its latest failure."""
        return {
            node: strikes[-1].message
            for node, strikes in self._strikes.items()
            if sum(now - strike.time < SECONDS_REMEMBERED for strike in strikes)
            >= _STRIKES_TO_AVOID
        }
