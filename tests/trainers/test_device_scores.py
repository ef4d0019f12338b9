"""Blocks that are reduced by torch, against NumPy."""

from unittest import mock

import numpy as np
import pytest
import torch

from analysis.postprocess.base import Rescorer
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.labels import Labels
from tests.analysis.protocols.cases import (
    COARSE,
    LABELS,
    PROTOCOLS,
    SMOOTH,
    assert_same_scores,
    small_limits,
)
from trainers.device_scores import torch_scorer
from trainers.worker import Worker


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def scorer(request):
    with small_limits():
        yield torch_scorer(Worker(torch.device(request.param)))


# The second threshold rounds to the first in float32, but a score of 0.25 does not reach it.
@pytest.mark.parametrize("threshold", [0.25, 0.25 + 1e-12])
@pytest.mark.parametrize("name", ["all pairs", "one block a group", "identification"])
def test_exact_products_give_numpys_results(scorer, name, threshold):
    score = PROTOCOLS[name].score
    assert_same_scores(
        score(COARSE, LABELS, 0.01, scorer, fixed_threshold=threshold),
        score(COARSE, LABELS, 0.01, fixed_threshold=threshold),
    )


def halved(unit, labels):
    return Rescorer(lambda scores, left, right: scores / 2, (-0.6, 0.7))


@pytest.mark.parametrize("fit", [None, halved])
@pytest.mark.parametrize("name", PROTOCOLS)
def test_rounded_products_are_reduced_as_numpy_reduces_them(scorer, name, fit):
    def copied_whole(left, right):
        products = scorer(left, right).whole()
        np.testing.assert_allclose(products, left @ right.T, atol=1e-6)
        return products

    score = PROTOCOLS[name].score
    assert_same_scores(
        score(SMOOTH, LABELS, 0.01, scorer, fit, 0.3),
        score(SMOOTH, LABELS, 0.01, copied_whole, fit, 0.3),
    )


def test_only_a_small_part_of_the_scores_is_copied_back(scorer):
    identity = np.arange(4096) // 4
    labels = Labels(identity, tuple(map(str, range(1024))), np.zeros(1024, int), ("A",))
    embeddings = np.random.default_rng(0).standard_normal((4096, 8), np.float32)
    sizes = []
    with mock.patch.object(torch.Tensor, "cpu", lambda t: sizes.append(t.nbytes) or t.to("cpu")):
        scores = AllPairs().score(embeddings, labels, 1e-3, scorer).scores
    copied = sum(sizes)
    assert 4 * (len(scores.tail) + len(scores.mated)) < copied < 0.02 * 4 * (4096 * 4095 // 2)
