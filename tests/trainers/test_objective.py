"""The weightings, and how they join a head and a pair loss."""

import pytest
import torch

from tests.trainers.heads import head_formulas
from tests.trainers.loss_support import (
    CONTEXT,
    PAIR_LOSSES,
    RAGGED,
    assert_finite,
    assert_same_loss,
    batch_of,
    embeddings,
    make_objective,
)
from tests.trainers.pair_losses import pair_formulas
from tests.trainers.support import (
    assert_identical,
    build,
    built_in,
)


def test_group_weights_count_training_images():
    weights = build("weighting", "group", CONTEXT)(batch_of([8, 0, 5, 4]))
    assert weights.tolist() == [90 / (3 * 10), 90 / (3 * 60), 90 / (3 * 20), 90 / (3 * 60)]


@pytest.mark.parametrize("head", ["arcface", "cosface", "adaface"])
def test_objective_is_the_batch_mean_of_weighted_head_and_pair_losses(head):
    objective = make_objective(head, "descon", "group", k=3, weight=0.7).double()
    features, centres = embeddings(RAGGED), objective.head.centres
    head_losses = getattr(head_formulas, head)(features, centres, RAGGED.identity)
    pair_losses = pair_formulas.descon(features, RAGGED, k=3)
    expected = sum(
        90 / (3 * (60, 20, 10)[group]) * (head_losses[row] + 0.7 * pair_losses[row])
        for row, group in enumerate(RAGGED.group)
    ) / len(features)
    parts = objective(features, RAGGED)
    assert_same_loss(parts["loss"], expected, features, centres)
    assert parts["head_loss"].item() == pytest.approx(head_losses.mean().item(), rel=1e-12)
    assert parts["pair_loss"].item() == pytest.approx(pair_losses.mean().item(), rel=1e-12)


def test_a_pair_loss_of_weight_zero_leaves_the_head_alone():
    features = embeddings(RAGGED)
    control = make_objective("arcface", "descon", weight=0).double()(features, RAGGED)
    plain = make_objective("arcface").double()(features, RAGGED)
    assert_same_loss(control["loss"], plain["loss"], features)


@pytest.mark.parametrize("head", ["arcface", "cosface", "adaface"])
@pytest.mark.parametrize(("pair_loss", "settings"), [(None, {}), *PAIR_LOSSES], ids=str)
@pytest.mark.parametrize("weighting", [None, *built_in("weighting")])
def test_every_combination_is_finite_in_float32(head, pair_loss, settings, weighting):
    objective = make_objective(head, pair_loss, weighting, **settings)
    spread = embeddings(RAGGED, torch.float32).detach()
    for values in (spread, torch.ones_like(spread), torch.zeros_like(spread)):
        features = values.requires_grad_()
        loss = objective(features, RAGGED)["loss"]
        assert loss.dtype == torch.float32
        assert_finite(loss, features, *objective.parameters())


def test_one_compiled_graph_serves_every_k_and_lambda():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    features, values = embeddings(RAGGED, torch.float32), set()
    for k, weight in ((1, 1.0), (3, 1.0), (3, 0.25), (50, 2.0)):
        objective = make_objective("arcface", "descon", "group", k=k, weight=weight)
        compiled = torch.compile(objective, backend=backend, fullgraph=True, dynamic=False)
        loss = compiled(features, RAGGED)["loss"]
        assert_identical(loss, objective(features, RAGGED)["loss"])
        values.add(loss.item())
    assert len(values) == 4
    assert len(graphs) == 1


def test_class_balanced_weights_sum_to_the_number_of_identities():
    weights = build("weighting", "class_balanced", CONTEXT, beta=0.9)(batch_of(list(range(9))))
    raw = [1 / sum(0.9**i for i in range(size)) for size in CONTEXT.identity_sizes]
    assert weights.tolist() == pytest.approx([9 * w / sum(raw) for w in raw], rel=1e-12)
