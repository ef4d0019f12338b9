"""Ranks that share a set's blocks get what one process gets."""

import pickle

import numpy as np
import pytest

from analysis.measures.team import Team
from analysis.protocols.base import numpy_scorer
from tests.analysis.protocols.cases import (
    COARSE,
    LABELS,
    PROTOCOLS,
    SMOOTH,
    assert_same_scores,
    small_limits,
)


class InTurn(Team):
    """The ranks run one after another, the first one last."""

    def __init__(self, rank, count, sent):
        self.rank, self.count, self._sent, self.products = rank, count, sent, 0

    def collect(self, own):
        if self.rank:
            self._sent[self.rank].append(pickle.dumps(own))
            return iter(())
        return (pickle.loads(each.pop(0)) for each in self._sent[1:])

    def scorer(self, left, right):
        self.products += len(left) * len(right)
        return numpy_scorer(left, right)


def scored_by(count, name, embeddings):
    sent = [[] for _ in range(count)]
    teams = [InTurn(rank, count, sent) for rank in reversed(range(count))]
    *others, first = (
        PROTOCOLS[name].score_together(team, embeddings, LABELS, 0.01, team.scorer, 0.25)
        for team in teams
    )
    assert not any(others)
    return first, [team.products for team in teams]


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.parametrize("embeddings", [SMOOTH, COARSE], ids=["smooth", "coarse"])
@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_team_scores_as_one_process_does_and_computes_each_block_once(name, embeddings, count):
    with small_limits():
        alone, (products,) = scored_by(1, name, embeddings)
        together, shares = scored_by(count, name, embeddings)
    assert_same_scores(together, alone)
    assert sum(shares) == products


@pytest.mark.parametrize("name", ["all pairs", "identification"])
def test_the_shares_are_about_equal(name):
    shares = scored_by(3, name, SMOOTH)[1]
    assert max(shares) < 1.25 * np.mean(shares)
