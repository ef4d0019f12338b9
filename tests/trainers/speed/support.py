import torch

DESCON = {"head.scale": 8, "pair_loss": "descon", "weighting": "group", "optimizer.lr": 0.01}


def assert_same_training(ours, plain, epochs=2, **tolerance):
    for _ in range(epochs):
        torch.testing.assert_close(ours.run_epoch(), plain.run_epoch(), **tolerance)
    for part in ("backbone", "objective"):
        states = (getattr(training, part).state_dict() for training in (ours, plain))
        torch.testing.assert_close(*states, **tolerance)
    assert not ours.worker.notices
