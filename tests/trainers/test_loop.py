import math

import numpy as np
import pytest
import torch

from tests.trainers.support import (
    PLAIN_BACKBONE,
    TRAIN_IMAGES,
    assert_identical,
    built_in,
    make_training,
    through_a_file,
    tiny_study,
    watch_embeddings,
)
from trainers.assembly import Assembly
from trainers.device_scores import block_scorer
from trainers.embed import DivergedError, embed
from trainers.worker import Worker

STEPS = len(TRAIN_IMAGES) // 24
EVERYTHING = {
    "head": "adaface",
    "pair_loss": "descon",
    "weighting": "group",
    "augment": built_in("augment"),
    "backbone.dropout": 0.2,
}
ONE_STEP_PER_EPOCH = {"backbone": PLAIN_BACKBONE, "batch_size": len(TRAIN_IMAGES)}


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).double()


def parameters(training):
    return [*training.backbone.parameters(), *training.objective.parameters()]


def steps(training):
    """Per one-step epoch: the rate, the gradient, and the weights before and after."""
    while training.epoch < training.recipe.settings["epochs"]:
        before = flat(parameters(training))
        lr = training.run_epoch()["lr"]
        yield lr, flat(p.grad for p in parameters(training)), before, flat(parameters(training))


def test_sgd_steps_with_momentum_and_decay_at_the_scheduled_rate():
    trial = {"epochs": 3, "optimizer.momentum": 0.8, "optimizer.weight_decay": 0.02}
    velocity, rates = 0, []
    for lr, gradient, before, after in steps(make_training(ONE_STEP_PER_EPOCH | trial)):
        velocity = 0.8 * velocity + gradient + 0.02 * before
        torch.testing.assert_close(after, before - lr * velocity, rtol=1e-6, atol=1e-6)
        rates.append(lr)
    assert rates == pytest.approx([0.1, 0.075, 0.025])


def test_adamw_decays_weights_apart_from_its_moments():
    training = make_training(ONE_STEP_PER_EPOCH | {"epochs": 3, "optimizer": "adamw"})
    first, second, rates = 0, 0, []
    for step, (lr, gradient, before, after) in enumerate(steps(training), 1):
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        update = first / (1 - 0.9**step) / ((second / (1 - 0.999**step)).sqrt() + 1e-8)
        expected = before * (1 - lr * 0.1) - lr * update
        torch.testing.assert_close(after, expected, rtol=1e-6, atol=1e-9)
        rates.append(lr)
    assert rates == pytest.approx([1e-3, 7.5e-4, 2.5e-4])


def test_clipping_rescales_the_backbones_gradient_and_spares_the_centres():
    free, clipped = (
        make_training(ONE_STEP_PER_EPOCH | {"optimizer.clip_norm": norm}) for norm in (None, 0.5)
    )
    free.run_epoch()
    clipped.run_epoch()
    whole, short = (flat(p.grad for p in run.backbone.parameters()) for run in (free, clipped))
    assert whole.norm() > 5
    torch.testing.assert_close(short, whole * 0.5 / whole.norm(), rtol=1e-5, atol=0)
    assert_identical(clipped.objective.head.centres.grad, free.objective.head.centres.grad)


def test_fp16_gradients_are_unscaled_before_they_are_clipped():
    training = make_training(ONE_STEP_PER_EPOCH | {"optimizer.clip_norm": 0.5}, precision="fp16")
    state = training.state_dict()
    state["scaler"]["scale"] = 16.0
    training.load_state_dict(state)
    training.run_epoch()
    assert flat(p.grad for p in training.backbone.parameters()).norm() == pytest.approx(0.5, 1e-5)


@pytest.mark.parametrize(
    ("optimizer", "precision"), [("sgd", "fp32"), ("adamw", "bf16"), ("sgd", "fp16")]
)
def test_resumed_training_equals_uninterrupted_bit_for_bit(optimizer, precision):
    trial = EVERYTHING | {"optimizer": optimizer, "epochs": 4}
    whole = make_training(trial, precision=precision)
    for _ in range(3):
        whole.run_epoch()
    checkpoint = through_a_file(whole.state_dict())
    expected = whole.run_epoch()

    resumed = make_training(trial, precision=precision)
    resumed.load_state_dict(checkpoint)
    assert resumed.run_epoch() == expected
    for key in ("epoch", "model", "scaler"):
        assert_identical(resumed.state_dict()[key], whole.state_dict()[key])


def test_the_seed_alone_decides_a_run():
    first, again, other = (make_training(EVERYTHING, seed) for seed in (0, 0, 1))
    assert first.run_epoch() == again.run_epoch() != other.run_epoch()


def test_recipes_that_differ_in_their_losses_start_from_the_same_backbone():
    plain, other = make_training(), make_training({"head": "cosface", "pair_loss": "triplet"})
    assert_identical(plain.backbone.state_dict(), other.backbone.state_dict())


def test_adaface_averages_the_raw_norms_once_per_step():
    training, norms = make_training({"head": "adaface"}), []
    watch_embeddings(training, lambda out: norms.append(out.norm(dim=1).mean()))
    training.run_epoch()
    expected = 20
    for norm in norms:
        expected = 0.99 * expected + 0.01 * norm.item()
    assert len(norms) == STEPS
    assert training.objective.head.norm_mean.item() == pytest.approx(expected, rel=1e-6)


def assert_learns(dtype, **worker):
    trial = {"epochs": 10, "head.scale": 8, "head.margin": 0.1, "pair_loss": "descon"}
    training, dtypes = make_training(trial | {"weighting": "group"}, **worker), set()
    watch_embeddings(training, lambda out: dtypes.add(("backbone", out.dtype)))
    training.objective.register_forward_hook(
        lambda _, __, out: dtypes.add(("loss", out["loss"].dtype))
    )
    losses = [training.run_epoch()["loss"] for _ in range(10)]
    assert losses[-1] < 0.75 * losses[0]
    assert dtypes == {("backbone", dtype), ("loss", torch.float32)}
    assert all(p.dtype == torch.float32 and p.isfinite().all() for p in parameters(training))
    return training


PRECISIONS = [("fp32", torch.float32), ("bf16", torch.bfloat16), ("fp16", torch.float16)]


@pytest.mark.parametrize(("precision", "dtype"), PRECISIONS)
def test_the_loss_falls_and_stays_in_float32(precision, dtype):
    assert_learns(dtype, precision=precision)


@pytest.mark.gpu
@pytest.mark.parametrize(("precision", "dtype"), PRECISIONS)
def test_a_gpu_trains_embeds_and_scores(precision, dtype):
    gpu = torch.device("cuda")
    training = assert_learns(dtype, device=gpu, precision=precision)
    features = embed(training.backbone, TRAIN_IMAGES, training.worker)
    np.testing.assert_allclose(
        block_scorer(Worker(gpu))(features, features).whole(), features @ features.T, atol=1e-3
    )
    assert math.isfinite(make_training(EVERYTHING, device=gpu).run_epoch()["loss"])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_nan_loss_stops_training_and_names_its_step(device):
    training, calls = make_training(device=torch.device(device)), []

    def spoil(features):
        calls.append(None)
        return features * math.nan if len(calls) == STEPS + 2 else features

    watch_embeddings(training, spoil)
    training.run_epoch()
    with pytest.raises(DivergedError, match=f"nan at step {STEPS + 2}, in epoch 2"):
        training.run_epoch()
    assert training.epoch == 1
    # A GPU's losses are read several steps at a time.
    assert len(calls) == STEPS + 2 or device == "cuda"


def test_a_last_batch_of_one_image_is_left_out_of_training_but_embedded():
    training = make_training({"batch_size": len(TRAIN_IMAGES) - 1})
    assert math.isfinite(training.run_epoch()["loss"])
    summed = embed(training.backbone, TRAIN_IMAGES, training.worker)

    pixels = TRAIN_IMAGES.read(np.arange(len(TRAIN_IMAGES)), 8).transpose(0, 3, 1, 2)
    with torch.no_grad():
        front, mirrored = (
            training.backbone.eval()(torch.tensor((x - 127.5) / 127.5).float()).numpy()
            for x in (pixels, pixels[..., ::-1])
        )
    np.testing.assert_allclose(summed, front + mirrored, atol=1e-5)


def test_embedding_between_epochs_does_not_change_training():
    plain, scored = make_training(EVERYTHING), make_training(EVERYTHING)
    for _ in range(2):
        assert plain.run_epoch() == scored.run_epoch()
        embed(scored.backbone, TRAIN_IMAGES, scored.worker)
    assert_identical(scored.state_dict()["model"], plain.state_dict()["model"])


@pytest.mark.parametrize("value", [math.nan, 1e30])
def test_embeddings_without_a_finite_norm_are_a_divergence(value):
    training = make_training({"backbone": PLAIN_BACKBONE})
    training.backbone.projection.bias.data.fill_(value)
    with pytest.raises(DivergedError, match="not finite"):
        embed(training.backbone, TRAIN_IMAGES, training.worker)


@pytest.mark.parametrize("workers", [5, 24])
def test_a_batch_that_workers_cannot_share_is_refused_with_the_numbers(workers):
    study = tiny_study()
    (problem,) = Assembly(study.cells[0].settings({}), study.data, workers).problems()
    assert (
        f"batch_size 24 cannot be shared by {workers} worker" in problem.text
        and problem.keys == ("batch_size",)
    )
