"""Learning-rate schedules. They are functions of the step, so they have no state to save."""

import math

from pydantic import Field, PositiveFloat

from trainers.component import Component


class Schedule(Component):
    class Settings(Component.Settings):
        warmup: float = Field(1.0, ge=0)

    def factor(self, step: int, steps_per_epoch: int) -> float:
        """The share of the optimiser's rate to use at a step, counted from 0."""
        warmup_steps = self.settings.warmup * steps_per_epoch
        rise = min(1.0, (step + 1) / warmup_steps) if warmup_steps else 1.0
        return rise * self.decay(step / steps_per_epoch)

    def decay(self, epoch: float) -> float:
        raise NotImplementedError


class Cosine(Schedule):
    """Half a cosine wave, down to zero."""

    name = "cosine"

    def decay(self, epoch: float) -> float:
        return (1 + math.cos(math.pi * epoch / self.context.epochs)) / 2


class Polynomial(Schedule):
    """The share of training that remains, to a power."""

    name = "polynomial"

    class Settings(Schedule.Settings):
        power: float = Field(2.0, ge=0)

    def decay(self, epoch: float) -> float:
        return (1 - epoch / self.context.epochs) ** self.settings.power


class Stepwise(Schedule):
    """Multiplies the rate by a factor after each milestone, in epochs."""

    name = "step"

    class Settings(Schedule.Settings):
        milestones: list[PositiveFloat] | None = None
        factor: float = Field(0.1, gt=0, le=1)

    def decay(self, epoch: float) -> float:
        milestones = self.settings.milestones
        if milestones is None:
            # DeSCon's recipe, epochs 12 and 20 of 30, stretched to this run.
            milestones = [self.context.epochs * 12 / 30, self.context.epochs * 20 / 30]
        return self.settings.factor ** sum(epoch >= milestone for milestone in milestones)
