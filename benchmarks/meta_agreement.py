"""How well MvCoM's cheaper settings agree with the exact gradient of the margins.

    python -m benchmarks.meta_agreement

A tiny network is fine-tuned with exact MvCoM on synthetic faces. At each step of its next epoch,
every setting computes the gradient from the same weights, batch and classifiers.
"""

from typing import Any

import torch
from torch import Tensor

from testbed.studies import study_of, training_of
from trainers.loop import Training
from trainers.meta.look_ahead import LookAhead
from trainers.meta.mvcom import MvCoM
from trainers.recipe import Recipe
from trainers.worker import Worker

STUDY = {
    "data": {"train": "synthetic", "validation": 0.3, "meta": 0.15},
    "trial": {
        "backbone": "tiny",
        "image_size": 24,
        "batch_size": 128,
        "epochs": 4,
        "optimizer.lr": 0.03,
        "augment": ["flip", "blur", "occlusion"],
        "head": {"name": "cosface", "scale": 16},
        "meta": {"name": "mvcom", "warmup": 3},
    },
    "fmr": 0.01,
}
SETTINGS: dict[str, dict[str, Any]] = {
    "exact, with another random pool": {},
    "batch_size / 8": {"meta.batch_size": 16},
    "layers: neck": {"meta.layers": "neck"},
    "layers: neck and batch_size / 8": {"meta.layers": "neck", "meta.batch_size": 16},
}


def gradients(training: Training, state: dict[str, Any], pool_stream: int) -> Tensor:
    """The margins' gradients as [steps, variations, B]. The weights never move."""
    training.load_state_dict(state)
    meta, found = training.meta, []
    assert isinstance(meta, MvCoM)
    # The first step's number names the stream that the pools are drawn from.
    steps = range(pool_stream, pool_stream + 8)
    for number, (images, batch) in zip(steps, training.begin_epoch(steps), strict=False):
        step = training.forward(number, images, batch, 0.03)
        offset = meta.offset(step, meta.class_margins[batch.identity].float())
        look = LookAhead(step, offset, step.lr, meta.settings.layers == "neck")
        directions = meta.directions(step, look, *next(meta.pools))
        found.append(torch.stack([look.gradient(each) for each in directions]))
    return torch.stack(found)


def main() -> None:
    torch.set_num_threads(1)
    study = study_of(STUDY)
    trained = training_of(study, Worker())
    recipe = trained.recipe
    for _ in range(recipe.settings["epochs"]):
        trained.run_epoch()

    def with_settings(changes: dict[str, Any], pool_stream: int) -> Tensor:
        changed = Recipe({**recipe.settings, **changes}, 0, {}, {})
        return gradients(Training(changed, study.data, Worker()), trained.state_dict(), pool_stream)

    exact = with_settings({}, 100)
    print(f"{'Against the exact gradient':36}{'cosine':>8}{'same sign':>11}")
    for name, changes in SETTINGS.items():
        found = with_settings(changes, 100 if changes else 200)
        cosine = torch.cosine_similarity(found, exact, dim=2).mean()
        print(f"{name:36}{cosine:8.2f}{(found.sign() == exact.sign()).float().mean():11.2f}")


if __name__ == "__main__":
    main()
