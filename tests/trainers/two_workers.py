"""One of two training processes: python -m tests.trainers.two_workers <rank> <folder> [name]...

The names are those of the components to hold to the contract.
"""

from unittest.mock import patch

import torch
from torch import distributed

from fairsweep import MarginHead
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
from trainers import replicas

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
LAGGED, EXACT = ({"name": "mvcom", "form": form} for form in ("lagged", "per_variation"))
META_TRIALS = [
    {"head": "arcface", "head.scale": 8, "pair_loss": "descon", "weighting": "group"},
    # A pool of 9 images does not divide by two.
    {"head": "cosface", "head.scale": 8, "meta": {**LAGGED, "batch_size": 3, "pool": 3}},
    {"head": "cosface", "head.scale": 8, "meta": {"name": "mvcom", "layers": "neck"}},
    {"head": "cosface", "head.scale": 8, "meta": EXACT},
    {"head": "cosface", "head.scale": 8, "meta": {**EXACT, "layers": "neck", "batch_size": 6}},
]


class DroppingHead(MarginHead):
    def lower(self, cosine, features, batch):
        return torch.nn.functional.dropout(cosine)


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


def record_traffic(training):
    """What one step hands to gloo: the collective, its bytes, and whether backward has ended."""
    calls, first_layer = [], next(training.backbone.parameters())

    def watch(name, sent_at):
        collective = getattr(distributed, name)

        def call(*arguments, **options):
            calls.append((name, arguments[sent_at].nbytes, first_layer.grad is not None))
            return collective(*arguments, **options)

        return patch.object(distributed, name, call)

    with watch("all_reduce", 0), watch("all_gather", 1), watch("broadcast", 0):
        training.step(0, *next(training.begin_epoch(range(1))), 0.01)
    return calls


def after_drift(training, rank):
    """The centres after an epoch in which the ranks' copies differed."""
    with torch.no_grad():
        training.objective.head.centres.add_(1e-4 * rank)
    training.run_epoch()
    return training.objective.head.centres.detach()


def main(rank, folder, names):
    # So that these small networks have several buckets.
    replicas.BUCKET_BYTES = 2000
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
    results["traffic"] = record_traffic(make_training(rank=rank, count=2))
    results["drifted"] = after_drift(make_training(rank=rank, count=2), rank)
    results["dropping head"] = record_epoch(
        make_training({"head": "tests.trainers.two_workers:DroppingHead"}, rank=rank, count=2)
    )["gradients"][-1]
    torch.save(results, folder / f"{rank}.pt")


if __name__ == "__main__":
    with join_two_ranks() as arguments:
        main(*arguments)
