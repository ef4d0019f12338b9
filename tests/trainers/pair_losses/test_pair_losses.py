import math

import pytest
import torch
from pytorch_metric_learning import distances, losses, miners, reducers

from tests.trainers.loss_support import (
    CONTEXT,
    EVEN,
    PAIR_LOSSES,
    RAGGED,
    SAMPLINGS,
    assert_same_loss,
    batch_of,
    embeddings,
)
from tests.trainers.pair_losses import pair_formulas
from tests.trainers.support import (
    build,
    make_context,
)

each_pair_loss = pytest.mark.parametrize(("pair_loss", "settings"), PAIR_LOSSES, ids=str)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *PAIR_LOSSES,
        ("descon", {"sampling": "hard", "k": 1}),
        ("descon", {"sampling": "hard", "k": 3}),
        ("descon", {"sampling": "semi_hard", "window": 0.4}),
        ("descon", {"sampling": "multi_similarity", "window": 0.4}),
        ("triplet", {"margin": 0.7}),
        ("multi_similarity", {"alpha": 3, "beta": 10, "base": 0.2, "window": 0.25}),
    ],
    ids=str,
)
def test_pair_loss_follows_its_formula(name, settings):
    features = embeddings(RAGGED)
    actual = build("pair_loss", name, CONTEXT, **settings)(features, RAGGED)
    assert_same_loss(actual, getattr(pair_formulas, name)(features, RAGGED, **settings), features)


def test_the_test_batch_tells_all_five_samplings_apart():
    features = embeddings(RAGGED).detach()
    totals = {
        pair_formulas.descon(features, RAGGED, 8, name, k=3).sum().item() for name in SAMPLINGS
    }
    assert len(totals) == 5


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_descon_uses_the_scale_of_the_head(sampling):
    descon = build("pair_loss", "descon", make_context(scale=8.0), sampling=sampling)
    features = embeddings(RAGGED)
    expected = pair_formulas.descon(features, RAGGED, 8, sampling)
    assert_same_loss(descon(features, RAGGED), expected, features)


def test_descon_with_all_negatives_is_supcon():
    features = embeddings(EVEN)
    ours = build("pair_loss", "descon", CONTEXT, sampling="all")(features, EVEN)
    theirs = losses.SupConLoss(1 / 64, reducer=reducers.MeanReducer())(features, EVEN.identity)
    assert_same_loss(ours.mean(), theirs, features)


def test_multi_similarity_agrees_with_pytorch_metric_learning():
    features = embeddings(RAGGED)
    ours = build("pair_loss", "multi_similarity", CONTEXT)(features, RAGGED)
    mined = miners.MultiSimilarityMiner(0.1)(features, RAGGED.identity)
    theirs = losses.MultiSimilarityLoss(2, 40, 0.5)(features, RAGGED.identity, mined)
    assert_same_loss(ours.mean(), theirs, features)


def test_triplet_agrees_with_pytorch_metric_learning():
    features, squared = embeddings(EVEN), distances.LpDistance(power=2)
    ours = build("pair_loss", "triplet", CONTEXT)(features, EVEN)
    mined = miners.BatchHardMiner(distance=squared)(features, EVEN.identity)
    theirs = losses.TripletMarginLoss(0.2, distance=squared, reducer=reducers.MeanReducer())
    assert_same_loss(ours.mean(), theirs(features, EVEN.identity, mined), features)


@each_pair_loss
@pytest.mark.parametrize("identity", [[0, 1, 2, 5], [3, 3, 3, 3]], ids=["no mates", "only mates"])
def test_anchors_that_lack_a_kind_of_pair_give_no_loss_or_gradient(pair_loss, settings, identity):
    batch = batch_of(identity)
    features = embeddings(batch, torch.float32)
    loss = build("pair_loss", pair_loss, CONTEXT, **settings)(features, batch)
    assert not loss.any()
    assert not torch.autograd.grad(loss.sum(), features)[0].any()


def test_widest_margins_give_no_loss_to_anchors_that_lack_a_kind_of_pair():
    for name, settings in (("triplet", {"margin": 4}), ("multi_similarity", {"window": 2})):
        loss = build("pair_loss", name, CONTEXT, **settings)
        assert not loss(torch.ones(2, 6), batch_of([0, 1])).any()
        assert not loss(torch.tensor([[1.0], [-1.0]]), batch_of([0, 0])).any()


@pytest.mark.parametrize("sampling", SAMPLINGS[1:])
def test_an_identity_alone_in_its_group_has_no_within_group_loss(sampling):
    loss = build("pair_loss", "descon", CONTEXT, sampling=sampling)(embeddings(RAGGED), RAGGED)
    assert loss.any()
    assert not loss[RAGGED.identity == 8].any()


def test_k_above_the_negatives_takes_them_all():
    features = embeddings(RAGGED)
    hard = build("pair_loss", "descon", CONTEXT, sampling="hard", k=1000)
    within_group = build("pair_loss", "descon", CONTEXT, sampling="within_group")
    assert_same_loss(hard(features, RAGGED), within_group(features, RAGGED), features)


def test_tied_negatives_still_number_k():
    loss = build("pair_loss", "descon", CONTEXT, k=3)(torch.ones(18, 6).double(), EVEN)
    assert loss[0].item() == pytest.approx(math.log(1 + 3), abs=1e-12)
