"""The driver's copy of everything that an output folder records."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.store.files import DamagedRecordError, Files
from orchestrator.store.trial_folder import Failure, TrialFolder, TrialState

log = logging.getLogger("fairsweep")
_NOTHING = TrialState()


@dataclass(frozen=True)
class Proposal:
    """A point that a search chose. It is stored before it is trained, so it is never lost."""

    # The key of the cell that proposed it.
    search: str
    values: Mapping[str, Any]
    trial: str


class Records:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.proposals: list[Proposal] = []
        self._next_proposal = 0
        for name in sorted(files.sizes("proposals")):
            if name.endswith(".json") and name[:-5].isdecimal():
                self._next_proposal = int(name[:-5]) + 1
                try:
                    self.proposals.append(Proposal(**files.read_record(f"proposals/{name}")))
                except DamagedRecordError as error:
                    log.warning(f"{error}, so the search proposes another trial in its place.")
        names = defaultdict(list)
        for path in files.sizes("trials"):
            trial, _, name = path.partition("/")
            names[trial].append(name)
        self._states = {trial: self.folder(trial).state(names[trial]) for trial in names}

    def __getitem__(self, trial: str) -> TrialState:
        return self._states.get(trial, _NOTHING)

    def folder(self, trial: str) -> TrialFolder:
        return TrialFolder(self.files, trial)

    def refresh(self, trial: str) -> TrialState:
        """Read what the trial's worker has written since."""
        # Only the driver writes failures, and it keeps those that a full disk refused.
        state = replace(self.folder(trial).state(), failures=self[trial].failures)
        self._states[trial] = state
        return state

    def add_proposal(self, proposal: Proposal) -> None:
        self.files.write_record(f"proposals/{self._next_proposal:06d}.json", vars(proposal))
        self._next_proposal += 1
        self.proposals.append(proposal)

    def add_failure(self, trial: str, failure: Failure) -> None:
        self._states[trial] = replace(self[trial], failures=[*self[trial].failures, failure])
        self.folder(trial).write_failure(failure)
