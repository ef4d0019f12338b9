"""Parameter groups, frozen statistics, and what a backbone offers to the methods on it."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from analysis.errors import InputError
from testbed.studies import training_of
from tests.trainers.support import (
    assert_identical,
    make_training,
    meta_study,
    model_file,
    pretrained,
    through_a_file,
    tiny_study,
)
from trainers.backbones.base import Backbone
from trainers.worker import Worker

PLAIN_SGD = {"optimizer.momentum": 0, "optimizer.clip_norm": "none", "optimizer.weight_decay": 0.5}


class Attention(Backbone):
    def __init__(self, settings, context):
        super().__init__(settings, context)
        self.tokens = nn.Linear(context.image_size**2, 8)
        self.projection = nn.Linear(24, settings.embedding_size)

    def trunk(self, images):
        tokens = self.tokens(images.flatten(2))[:, None]
        return functional.scaled_dot_product_attention(tokens, tokens, tokens).flatten(1)

    def neck(self, feature_map):
        return self.projection(feature_map)


class Distances(Attention):
    """`cdist` has no forward-mode derivative."""

    def trunk(self, images):
        return torch.cdist(self.tokens(images.flatten(2)), torch.eye(8)).flatten(1)


def test_each_parameter_moves_by_its_own_rate_and_decay():
    rates = {"optimizer.backbone_rate": 0.5, "optimizer.trunk_rate": 0.1}
    training = make_training(PLAIN_SGD | rates | {"optimizer.decay": "weights"})
    named = dict(training.backbone.named_parameters(), centres=training.objective.head.centres)
    before = {name: parameter.detach().clone() for name, parameter in named.items()}
    training.step(0, *next(training.begin_epoch(range(1))), 0.2)
    for name, parameter in named.items():
        rate = {"convolutions": 0.05, "projection": 0.5, "centres": 1}[name.partition(".")[0]]
        decay = 0.5 * before[name] if parameter.ndim > 1 else 0
        expected = before[name] - 0.2 * rate * (parameter.grad + decay)
        torch.testing.assert_close(parameter.detach(), expected, rtol=1e-5, atol=1e-7)


def test_a_fixed_trunk_and_frozen_statistics_stay_through_meta_steps_and_a_resume():
    trial = {"backbone": pretrained(frozen=False), "optimizer.trunk_rate": 0, "meta.warmup": 0}
    training, resumed = (training_of(meta_study(trial), Worker()) for _ in range(2))
    start = torch.load(model_file())
    training.start_from()
    training.run_epoch()
    resumed.load_state_dict(through_a_file(training.state_dict()))
    assert training.run_epoch() == resumed.run_epoch()
    now = training.backbone.network.saved_weights()
    changed = {name for name in start if not torch.equal(start[name], now[name])}
    assert changed == {"projection.2.weight", "projection.3.weight", "projection.3.bias"}


def test_a_pretrained_backbone_starts_as_its_file_and_is_fine_tuned_gently_by_default():
    training = make_training({"backbone": pretrained(frozen=False)}, seed=5)
    assert_identical(training.backbone.network.saved_weights(), torch.load(model_file()))
    settings = training.recipe.settings
    assert (settings["optimizer.backbone_rate"], settings["optimizer.batch_norm"]) == (
        0.01,
        "frozen",
    )


@pytest.mark.parametrize("form", ["mixed", "per_variation"])
def test_mvcom_looks_ahead_through_attention(form):
    study = meta_study({"backbone": f"{__name__}:Attention", "meta.warmup": 0, "meta.form": form})
    curves = training_of(study, Worker()).run_epoch()
    assert any(value > 0 for name, value in curves.items() if name.startswith("residual"))


@pytest.mark.parametrize(
    ("trial", "message"),
    [
        ({"backbone": f"{__name__}:Attention", "meta": "none", "adapter": "gac"}, "3 x 3"),
        (
            {"backbone": f"{__name__}:Distances", "meta.form": "per_variation"},
            "forward-mode derivatives",
        ),
        ({"optimizer.batch_norm": "frozen"}, "needs a trained backbone"),
        ({"optimizer.backbone_rate": 0}, "can change the embeddings"),
        ({"optimizer.backbone_rate": 0, "adapter": "debface"}, "can change the embeddings"),
        ({"backbone": "pretrained"}, "model: FILE"),
        ({"backbone": {"name": "pretrained", "model": "absent.onnx"}}, "absent.onnx"),
    ],
)
def test_what_cannot_work_is_refused_before_training(trial, message):
    with pytest.raises(InputError, match=message):
        meta_study(trial)


def test_gac_trains_on_a_fixed_trunk():
    training = make_training({"adapter": "gac", "optimizer.trunk_rate": 0})
    training.run_epoch()
    assert all(masks.any() for masks in training.backbone.masks)


def test_the_neck_alone_needs_no_forward_mode_in_the_trunk():
    study = meta_study({"backbone": f"{__name__}:Distances", "meta.layers": "neck"})
    assert training_of(study, Worker()).run_epoch()["loss"] > 0


def test_the_id_follows_the_model_and_its_input_but_not_its_path(tmp_path):
    def recipe(**keys):
        return tiny_study({"backbone": pretrained(True) | keys}).cells[0].recipe({}, 0).id

    torch.save(torch.load(model_file()), moved := tmp_path / "moved.pt")
    assert recipe() == recipe(model=str(moved))
    others = [{"model": model_file(1)}, {"input": {"channels": "bgr"}}, {"frozen": False}]
    assert len({recipe(), *(recipe(**keys) for keys in others)}) == 4
