"""Learning-rate schedules. They are functions of the step, so they have no state to save."""

import math

from pydantic import Field, PositiveFloat

from trainers.component import Component


class Schedule(Component):
    """A linear warm-up times a decay, which a subclass supplies."""

    class Settings(Component.Settings):
        warmup: float = Field(1.0, ge=0)
        """The epochs over which the rate rises linearly from 0. It may be a fraction, or 0."""

    def factor(self, step: int, steps_per_epoch: int) -> float:
        """The share of the optimiser's rate to use at a step, counted from 0."""
        warmup_steps = self.settings.warmup * steps_per_epoch
        rise = min(1.0, (step + 1) / warmup_steps) if warmup_steps else 1.0
        return rise * self.decay(step / steps_per_epoch)

    def decay(self, epoch: float) -> float:
        """The factor on the learning rate after this many epochs, which may be a fraction."""
        raise NotImplementedError


class Cosine(Schedule):
    """Lowers the learning rate to zero along half a cosine wave."""

    name = "cosine"

    def decay(self, epoch: float) -> float:
        return (1 + math.cos(math.pi * epoch / self.context.epochs)) / 2


class Polynomial(Schedule):
    """Multiplies the learning rate by the share of training that remains, to a power."""

    name = "polynomial"

    class Settings(Schedule.Settings):
        power: float = Field(2.0, ge=0)
        """The exponent. 1 is a linear decay, and 0 a constant rate."""

    def decay(self, epoch: float) -> float:
        return (1 - epoch / self.context.epochs) ** self.settings.power


class Stepwise(Schedule):
    """Multiplies the learning rate by a factor at each milestone."""

    name = "step"

    class Settings(Schedule.Settings):
        milestones: list[PositiveFloat] | None = None
        """The epochs after which the rate drops. `none` is 40% and two thirds of the run, as
        DeSCon's epochs 12 and 20 of 30 are.
        """
        factor: float = Field(0.1, gt=0, le=1)
        """What the rate is multiplied by at each milestone."""

    def decay(self, epoch: float) -> float:
        milestones = self.settings.milestones
        if milestones is None:
            milestones = [self.context.epochs * 12 / 30, self.context.epochs * 20 / 30]
        return self.settings.factor ** sum(epoch >= milestone for milestone in milestones)
