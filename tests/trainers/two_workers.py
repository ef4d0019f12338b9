"""One of two training processes: python -m tests.trainers.two_workers <rank> <folder> [name]...

The names are those of the components to hold to the contract.
"""

import torch

from tests.support import join_two_ranks
from tests.trainers import contract
from tests.trainers.support import (
    PLAIN_BACKBONE,
    built_in,
    float64,
    make_meta_training,
    make_training,
    through_a_file,
    watch_embeddings,
)

TRIAL = {
    "backbone": PLAIN_BACKBONE,
    "head": "adaface",
    "head.scale": 16,
    "pair_loss": "descon",
    "pair_loss.sampling": "hard",
    "pair_loss.k": 3,
    "weighting": "group",
    "augment": built_in("augment"),
    # Clipping would hide a gradient that is wrong by a factor.
    "optimizer.clip_norm": None,
    "optimizer.lr": 0.001,
}
META_TRIALS = [
    {"head": "arcface", "head.scale": 8, "pair_loss": "descon", "weighting": "group"},
    {"head": "cosface", "head.scale": 8, "meta.layers": "neck", "meta.batch_size": 6},
]


def record_epoch(training):
    """Train an epoch, and return its results and what its last step saw."""
    record = {}
    watch_embeddings(training, lambda out: record.update(shard=out))
    training.objective.register_forward_hook(
        lambda _, inputs, out: record.update(labels=vars(inputs[1]), last_losses=out)
    )
    record["losses"] = training.run_epoch()
    record["state"] = training.state_dict()
    parameters = [*training.backbone.parameters(), *training.objective.parameters()]
    record["gradients"] = [parameter.grad for parameter in parameters]
    return through_a_file(record)


def fine_tune(training):
    training.start_from(training.backbone.state_dict())
    curves = [training.run_epoch() for _ in range(2)]
    tensors = {k: v for k, v in training.state_dict()["model"].items() if torch.is_tensor(v)}
    return curves, tensors


def main(rank, folder, names):
    with float64():
        training = make_training(TRIAL, rank=rank, count=2)
        results = {"epochs": [record_epoch(training) for _ in range(2)]}
        results["meta"] = [
            fine_tune(make_meta_training(trial, rank=rank, count=2)) for trial in META_TRIALS
        ]
        results["contract"] = {
            each: contract.first_steps(contract.training_with(*each, True, rank=rank, count=2))
            for each in contract.COMPONENTS
            if each[1] in names
        }
    results["batch_norm"] = record_epoch(
        make_training({"backbone.dropout": 0.2}, rank=rank, count=2)
    )
    torch.save(results, folder / f"{rank}.pt")


if __name__ == "__main__":
    with join_two_ranks() as arguments:
        main(*arguments)
