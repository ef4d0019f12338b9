"""The comparators' heads against plain loops, in float64."""

import math

import pytest
import torch
from pytorch_metric_learning import losses
from torch.nn import functional

from tests.trainers.heads import head_formulas
from tests.trainers.loss_support import (
    CONTEXT,
    RAGGED,
    assert_same_loss,
    embeddings,
    make_head,
)
from tests.trainers.pair_losses import pair_formulas
from tests.trainers.support import make_batch, tiny_study

IDENTITY, GROUP = RAGGED.identity, RAGGED.group.tolist()


def near_their_centres(head):
    """Embeddings whose target cosines are mostly positive, as after some training."""
    features = embeddings(RAGGED)
    with torch.no_grad():
        for own in range(9):
            head.centres[own] = functional.normalize(features[own == IDENTITY]).mean(0)
        head.centres.add_(0.3 * torch.randn_like(head.centres))
    return features


@pytest.mark.parametrize("name", ["softmax", "magface", "cifp"])
@pytest.mark.parametrize("trained", [False, True])
def test_head_follows_its_formula(name, trained):
    head = make_head(name, scale=16)
    features = near_their_centres(head) if trained else embeddings(RAGGED)
    expected = getattr(head_formulas, name)(features, head.centres, IDENTITY, scale=16)
    assert_same_loss(head(features, RAGGED), expected, features, head.centres)


def test_cifp_differs_from_cosface_in_this_batch():
    head = make_head("cifp")
    features = near_their_centres(head)
    plain = head_formulas.cosface(features, head.centres, IDENTITY, margin=0.35)
    assert (head(features, RAGGED) > plain + 0.1).sum() >= 3


def test_centerface_pulls_towards_means_that_move_by_the_papers_rule():
    head, features = make_head("centerface", weight=0.01), embeddings(RAGGED)
    means = torch.randn_like(head.means)
    head.means.copy_(means)
    weight, bias = head.classifier.parameters()
    expected = head_formulas.centerface(features, weight, bias, means, IDENTITY, 0.01)
    assert_same_loss(head(features, RAGGED), expected, features, weight)
    head.after_step(features.detach(), RAGGED)
    for own in range(9):
        members = features.detach()[own == IDENTITY]
        delta = (means[own] - members).sum(0) / (1 + len(members))
        torch.testing.assert_close(head.means[own], means[own] - 0.5 * delta)


@pytest.mark.parametrize("steps", [0, 30, 2000])
def test_sphereface_blends_its_margin_in_over_the_steps(steps):
    head, features = make_head("sphereface"), (0.1 * embeddings(RAGGED)).detach().requires_grad_()
    for _ in range(steps):
        head.after_step(features, RAGGED)
    expected = head_formulas.sphereface(features, head.centres, IDENTITY, steps)
    assert_same_loss(head(features, RAGGED), expected, features, head.centres)


def test_sphereface_without_the_blend_agrees_with_pytorch_metric_learning():
    head, features = make_head("sphereface", first_blend=0, last_blend=0), embeddings(RAGGED)
    theirs = losses.SphereFaceLoss(9, 6, margin=4)
    theirs.W.data = head.centres.detach().T
    torch.testing.assert_close(head(features, RAGGED).mean(), theirs(features, IDENTITY))


def test_curricularface_counts_the_batch_before_it_weights_hard_classes():
    head = make_head("curricularface")
    features = near_their_centres(head)
    head.progress.fill_(0.3)
    expected, after = head_formulas.curricularface(features, head.centres, IDENTITY, 0.3)
    assert_same_loss(head(features, RAGGED), expected, features, head.centres)
    with torch.no_grad():
        head.after_step(features, RAGGED)
    assert head.progress.item() == pytest.approx(after, rel=1e-12)


def assert_margins(head, features, margins, form="arcface", extra=0):
    expected = head_formulas.with_margins(features, head.centres, IDENTITY, margins, form)
    assert_same_loss(head(features, RAGGED), expected + extra, features, head.centres)


def test_ldam_gives_the_rarest_identity_the_whole_margin():
    margins = [0.5 * (4 / CONTEXT.identity_sizes[own]) ** 0.25 for own in IDENTITY]
    assert_margins(make_head("ldam"), embeddings(RAGGED), margins, "cosface")


@pytest.mark.parametrize("form", ["arcface", "cosface"])
def test_each_group_gets_its_margin(form):
    head = make_head("group_margins", form=form, margin=0.2, margins={"g1": 0.6})
    assert_margins(head, embeddings(RAGGED), [(0.2, 0.6, 0.2)[g] for g in GROUP], form)


def test_a_groups_margin_is_a_key_that_can_be_searched():
    space = "search.space={head.margins.B: [0.3, 0.6]}"
    study = tiny_study({"head": "group_margins"}, "data.validation=0.4", "fmr=0.1", space)
    settings = study.cells[0].settings({"head.margins.B": 0.3})
    assert [settings[f"head.margins.{name}"] for name in "ABC"] == [0.5, 0.3, 0.5]


@pytest.mark.parametrize("neighbours", [3, 100])
def test_domain_balancing_gives_more_margin_where_centres_are_sparse(neighbours):
    head = make_head("domain_balancing_like", neighbours=neighbours)
    margins = [0.35 * head_formulas.rarity(head.centres, own, neighbours) for own in IDENTITY]
    assert_margins(head, embeddings(RAGGED), margins, "cosface")


def one_epoch(head, features):
    with torch.no_grad():
        for rows in (slice(0, 12), slice(12, None)):
            head.after_step(features[rows], make_batch(IDENTITY[rows], RAGGED.group[rows]))
        head.after_epoch()


def mean_by(labels, values):
    return [
        sum(v for v, label in zip(values, labels, strict=True) if label == own) / labels.count(own)
        for own in range(max(labels) + 1)
    ]


def cosines_of(head, features):
    return [[pair_formulas.cosine(f, centre).item() for centre in head.centres] for f in features]


def test_labellessface_favours_the_identities_that_it_recognised_least():
    head, owns = make_head("labellessface", harmony=0.5), IDENTITY.tolist()
    features = near_their_centres(head)
    assert_margins(head, features, [0.5] * len(owns))
    one_epoch(head, features)
    chances = [
        math.exp(64 * row[own]) / sum(math.exp(64 * c) for c in row)
        for row, own in zip(cosines_of(head, features), owns, strict=True)
    ]
    favours = [p - sum(mean_by(owns, chances)) / 9 for p in mean_by(owns, chances)]
    factors = [2 / (1 + math.exp(10 * f * (1 if f < 0 else 0.5))) for f in favours]
    assert min(factors) < 0.8 and max(factors) > 1.2
    assert_margins(head, features, [0.5 * factors[own] for own in owns])


def test_ramface_scales_each_groups_margin_by_its_mean_angle():
    head = make_head("ramface_like", spread=0.1)
    features = near_their_centres(head)
    one_epoch(head, features)
    rows = zip(cosines_of(head, features), IDENTITY.tolist(), strict=True)
    angles = mean_by(GROUP, [math.acos(row[own]) for row, own in rows])
    margins = [min(max(0.5 * angle / (sum(angles) / 3), 0.45), 0.55) for angle in angles]
    assert len(set(margins)) > 1
    chances = head.classifier(features).softmax(1)[range(len(GROUP)), GROUP]
    assert_margins(head, features, [margins[g] for g in GROUP], extra=-0.1 * chances.log())


@pytest.mark.parametrize("anchor", [None, "g1", "g2"])
def test_rl_rbn_steps_the_margins_of_groups_that_are_harder_than_the_anchor(anchor):
    head = make_head("rl_rbn_like", anchor=anchor, margin=0.25, step=0.125, max_margin=0.5)
    features = near_their_centres(head)
    gaps = [
        max(c for k, c in enumerate(row) if k != own) - row[own]
        for row, own in zip(cosines_of(head, features), IDENTITY.tolist(), strict=True)
    ]
    gaps = mean_by(GROUP, gaps)
    harder = [gap > gaps[int((anchor or "g0")[1])] for gap in gaps]
    for raised in (0.375, 0.5, 0.5):
        one_epoch(head, features)
        assert_margins(head, features, [raised if harder[g] else 0.25 for g in GROUP])


def test_urface_averages_confidence_times_cosine():
    head, features = make_head("urface_like"), embeddings(RAGGED)
    expected = head_formulas.urface(features, head.centres, IDENTITY, parts=2)
    assert_same_loss(head(features, RAGGED), expected, features, head.centres)
