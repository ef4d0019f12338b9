"""What a worker is doing and how far it has come, for another thread to report."""

import time
from dataclasses import dataclass

TRAINING = "training"
WAITING = "waiting for another worker"


@dataclass
class Pulse:
    """The training code sets it, which costs no more than reading the clock."""

    activity: str = "starting"
    steps: int = 0
    """The training steps that this job has taken."""
    blocks: int = 0
    """The batches that it has embedded or rehearsed, and the blocks of pairs scored on a GPU."""
    longest_step: float = 0.0
    """In seconds, with the wait for its batch."""
    _last_step: float = 0.0
    _steps_at_start: int = 0

    def begin(self, activity: str) -> None:
        self.activity = activity

    def start_again(self) -> None:
        """Training is set up anew, so its next step is a first one."""
        self.activity, self._steps_at_start = "starting", self.steps

    def begin_epoch(self) -> None:
        """A job's first step still counts as `starting`, since it may compile for minutes."""
        if self.steps > self._steps_at_start:
            self.activity, self._last_step = TRAINING, time.monotonic()

    def step(self) -> None:
        """Call after each training step."""
        now = time.monotonic()
        if self.activity == TRAINING:
            self.longest_step = max(self.longest_step, now - self._last_step)
        self.activity, self.steps, self._last_step = TRAINING, self.steps + 1, now
