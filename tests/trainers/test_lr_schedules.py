import pytest
import torch
from torch.optim import lr_scheduler

from tests.trainers.support import build, built_in, make_context

EPOCHS, STEPS = 30, 7


def factors(name, epochs=EPOCHS, **settings):
    schedule = build("schedule", name, make_context(epochs=epochs), **settings)
    return [schedule.factor(step, STEPS) for step in range(epochs * STEPS)]


@pytest.mark.parametrize(
    ("name", "settings", "scheduler", "arguments"),
    [
        ("cosine", {}, lr_scheduler.CosineAnnealingLR, [EPOCHS * STEPS]),
        ("polynomial", {}, lr_scheduler.PolynomialLR, [EPOCHS * STEPS, 2]),
        ("polynomial", {"power": 0.5}, lr_scheduler.PolynomialLR, [EPOCHS * STEPS, 0.5]),
        ("step", {}, lr_scheduler.MultiStepLR, [[12 * STEPS, 20 * STEPS], 0.1]),
        ("step", {"milestones": [3], "factor": 0.5}, lr_scheduler.MultiStepLR, [[3 * STEPS], 0.5]),
    ],
)
def test_decay_agrees_with_torch(name, settings, scheduler, arguments):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    reference, expected = scheduler(optimizer, *arguments), []
    for _ in range(EPOCHS * STEPS):
        expected += reference.get_last_lr()
        optimizer.step()
        reference.step()
    assert factors(name, warmup=0, **settings) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("name", built_in("schedule"))
def test_warm_up_rises_linearly_from_above_zero_into_the_decay(name):
    warmed, plain = factors(name, warmup=2), factors(name, warmup=0)
    rise = [step / 14 for step in range(1, 15)] + [1] * (len(plain) - 14)
    assert warmed == pytest.approx([a * b for a, b in zip(rise, plain, strict=True)], rel=1e-12)


@pytest.mark.parametrize("name", built_in("schedule"))
@pytest.mark.parametrize("warmup", [0, 0.01, 1, 5])
def test_every_step_of_a_single_epoch_learns(name, warmup):
    assert all(0 < factor <= 1 for factor in factors(name, epochs=1, warmup=warmup))


def test_default_milestones_stretch_with_the_run():
    assert factors("step", epochs=15, warmup=0)[::STEPS] == pytest.approx(
        [1] * 6 + [0.1] * 4 + [0.01] * 5
    )
