"""A step that is recorded and replayed, as a CUDA graph, computes what the plain one does."""

import math

import pytest
import torch

from tests.trainers.contract import COMPONENTS, training_with
from tests.trainers.speed.support import DESCON, RecordedOperations, assert_same_training
from tests.trainers.support import (
    META_SET,
    make_meta_training,
    make_training,
    pretrained,
    tiny_study,
)
from trainers.assembly import Assembly
from trainers.speed.replay import Replay

REPLAYED = [
    (kind, name)
    for kind, name in COMPONENTS
    if kind in ("adapter", "head", "pair_loss", "weighting", "optimizer")
    and name not in ("gac", "centroid_fairness_like")
]
META_STEPS = [
    {},
    {"form": "lagged", "layers": "neck"},
    {"shuffle": True, "inner_lr": None},
    {"lr": 0},
]


@pytest.mark.parametrize(("kind", "name"), REPLAYED)
def test_a_replayed_step_follows_new_batches_rates_and_state(kind, name):
    ours, plain = (training_with(kind, name, epochs=4) for _ in range(2))
    ours.replay = Replay(graph := RecordedOperations(), ours.worker)
    assert_same_training(ours, plain, epochs=4, rtol=1e-4, atol=1e-5)
    assert graph.replays == 9


@pytest.mark.parametrize("keys", META_STEPS, ids=str)
def test_a_replayed_meta_step_follows_new_pools_and_keeps_its_curves(in_float64, keys):
    trial = {"head.scale": 8, "optimizer.lr": 0.01, "epochs": 4, "meta": {"name": "mvcom", **keys}}
    ours, plain = (make_meta_training(trial) for _ in range(2))
    ours.replay = Replay(graph := RecordedOperations(), ours.worker)
    assert_same_training(ours, plain, epochs=4, rtol=1e-7, atol=1e-9)
    # The warm-up's epoch has other kernels.
    assert graph.replays == (9 if keys.get("lr") == 0 else 6)


@pytest.mark.gpu
@pytest.mark.parametrize("keys", META_STEPS, ids=str)
def test_a_gpu_compiles_and_replays_a_meta_step(keys):
    trial = {"head.scale": 8, "optimizer.lr": 0.01, "epochs": 4, "meta": {"name": "mvcom", **keys}}
    gpu = {"device": torch.device("cuda"), "precision": "fp32"}
    ours, plain = (make_meta_training(trial, compile=each, **gpu) for each in (True, False))
    assert ours.replay is not None
    assert_same_training(ours, plain, epochs=4, rtol=0.05, atol=0.02)


def test_a_step_that_cannot_be_recorded_runs_as_it_is_with_a_notice():
    class Unrecordable(RecordedOperations):
        def record(self, work):
            raise RuntimeError("operation not permitted when stream is capturing")

    ours, plain = make_training(), make_training()
    ours.replay = Replay(Unrecordable(), ours.worker)
    assert [ours.run_epoch() for _ in range(2)] == [plain.run_epoch() for _ in range(2)]
    assert "without a CUDA graph" in ours.worker.notices[0]


@pytest.mark.parametrize(
    ("trial", "replayable"),
    [
        (DESCON, True),
        ({"meta": "mvcom"}, True),
        ({"meta": "mvcom", "backbone.dropout": 0.1}, False),
        ({"meta": "mvcom", "backbone.dropout": 0.1, "meta.lr": 0}, True),
        ({"meta": "mvcom", "meta.every": 2}, False),
        ({"meta": "mvcom", "meta.form": "per_variation"}, False),
        ({"meta": "metacw"}, False),
        ({"adapter": "gac"}, False),
        ({"backbone": "tests.trainers.support:PlainBackbone"}, False),
    ],
)
def test_only_steps_that_are_known_to_repeat_are_replayed(trial, replayable):
    study = tiny_study(trial, META_SET)
    assert Assembly(study.cells[0].settings({}), study.data).is_replayable == replayable


def test_a_meta_step_on_a_model_from_a_file_is_not_replayed():
    """Nothing says whether it has dropout."""
    study = tiny_study({"backbone": pretrained(frozen=False), "meta": "mvcom"}, META_SET)
    assert not Assembly(study.cells[0].settings({}), study.data).is_replayable


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "name"), REPLAYED)
def test_a_gpu_compiles_and_replays_each_component(kind, name):
    gpu = {"device": torch.device("cuda"), "precision": "fp32"}
    ours, plain = (training_with(kind, name, compile=each, **gpu) for each in (True, False))
    assert ours.replay is not None
    assert_same_training(ours, plain, rtol=0.05, atol=0.02)


@pytest.mark.gpu
def test_a_gpu_goes_on_after_a_step_that_cannot_be_recorded():
    training = make_training({"backbone.dropout": 0.2}, device=torch.device("cuda"))
    training.backbone.projection.register_forward_hook(
        lambda _, __, out: out + 0 * out.sum().item()
    )
    assert all(math.isfinite(training.run_epoch()["loss"]) for _ in range(2))
    assert "without a CUDA graph" in training.worker.notices[0]
