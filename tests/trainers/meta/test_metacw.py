import copy

import numpy as np
import pytest
import torch
from torch.func import functional_call

from testbed.studies import training_of
from tests.trainers.contract import trial_with
from tests.trainers.support import (
    TRAIN_IMAGES,
    tiny_study,
)
from trainers.assembly import Assembly
from trainers.worker import Worker


@pytest.mark.parametrize("head", ["cosface", "centerface", "ramface_like"])
def test_metacw_equals_double_backward_through_backbone_and_head(in_float64, head):
    more = trial_with("head", head) | {"meta.beta": 0.9, "meta.inner_lr": 1e-3, "meta.lr": 20}
    study = tiny_study(more | {"meta": "metacw"})
    training = training_of(study, Worker())
    training.run_epoch()
    step = training.forward(4, *next(training.begin_epoch(range(4, 8))), 0.05)
    images, held_out = step.prepared_batch("held out")

    sizes = training.meta.context.identity_sizes
    raw = torch.tensor([0.1 / (1 - 0.9**size) for size in sizes])
    balanced, extra = (raw / raw.mean())[step.batch.identity], torch.zeros(24, requires_grad=True)
    network, own = copy.deepcopy(step.network), step.objective.head
    loss = ((balanced + extra) * own(network(step.images), step.batch)).sum()

    def ahead(module):
        weights = dict(module.named_parameters())
        slopes = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
        return {n: w - 1e-3 * g for (n, w), g in zip(weights.items(), slopes, strict=True)}

    features = functional_call(copy.deepcopy(step.network).eval(), ahead(network), (images,))
    meta_loss = functional_call(own, ahead(own), (features, held_out)).mean()
    change = -20 * torch.autograd.grad(meta_loss, extra)[0]
    assert change.abs().max() > 1e-3
    expected = (balanced + change).clamp(min=0)
    torch.testing.assert_close(training.meta(step).weight, expected, rtol=1e-9, atol=1e-11)


def test_metacw_never_trains_on_its_meta_images():
    study = tiny_study({"meta": "metacw", "meta.held_out": 2})
    data = Assembly(study.cells[0].settings({}), study.data).data
    assert sorted([*data.train.rows, *data.meta.rows]) == list(TRAIN_IMAGES.rows)
    assert np.array_equal(data.meta.labels.identity, TRAIN_IMAGES.labels.identity[data.meta.rows])
    expected = [max(2, size - 2) for size in TRAIN_IMAGES.labels.identity_sizes]
    assert data.train.labels.identity_sizes.tolist() == expected
