"""Template pooling, identification and large blocks, against plain loops."""

from dataclasses import replace
from itertools import combinations, permutations

import numpy as np
import pytest

from analysis.measures.histograms import COSINES, count_bins
from analysis.measures.scores import reduce_blocks
from analysis.postprocess.base import Rescorer
from analysis.protocols import templates
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import unit_rows
from analysis.protocols.identification import Identification
from analysis.protocols.labels import Labels
from analysis.protocols.templates import Templates


def people(identity, groups=1):
    count = identity.max() + 1
    names = tuple(map(str, range(count)))
    return Labels(identity, names, np.arange(count) % groups, tuple("AB"[:groups]))


def faces(identity, noise=0.8):
    random = np.random.default_rng(0)
    centres = random.normal(size=(identity.max() + 1, 8))
    return centres[identity] + noise * random.normal(size=(len(identity), 8))


def unit(vector):
    return vector / np.sqrt(vector @ vector)


def assert_scores(protocol, embeddings, labels, mated, impostor):
    scores = protocol.score(embeddings, labels, 0.1).scores
    assert np.sort(scores.mated["score"]) == pytest.approx(sorted(mated))
    assert np.sort(scores.tail["score"]) == pytest.approx(sorted(impostor))
    assert [kind.sum() for kind in protocol.pair_counts(labels)] == [len(mated), len(impostor)]


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("listed", [True, False])
def test_templates_are_pooled_by_medium(monkeypatch, groups, listed):
    monkeypatch.setattr(templates, "_TEMPLATES_AT_ONCE", 4)
    random = np.random.default_rng(1)
    template = random.permutation(np.arange(150) % 30)
    media, weights = random.integers(0, 3, 150), random.random(150, np.float32)
    embeddings, labels = faces(template // 3), people(template // 3, groups)
    pairs = random.integers(0, 30, (400, 2), np.uint8) if listed else None

    def pooled(number):
        total = np.zeros(8)
        for medium in set(media[template == number]):
            own = (template == number) & (media == medium)
            total += (embeddings[own] * weights[own, None]).mean(axis=0)
        return unit(total)

    expected = {True: [], False: []}
    for a, b in pairs if listed else combinations(range(30), 2):
        if a // 3 % groups == b // 3 % groups:
            expected[a // 3 == b // 3].append(pooled(a) @ pooled(b))
    protocol = Templates(template, media, weights, pairs)
    assert_scores(protocol, embeddings, labels, expected[True], expected[False])
    low, high = protocol.score(embeddings, labels, 0.1).assess().intervals["tmr"]
    assert low < protocol.score(embeddings, labels, 0.1).measure()["tmr"] <= high
    changes = {"media": media[::-1]}, {"weights": weights / 2}, {"pairs": np.array([[0, 1]])}
    assert all(replace(protocol, **change).content() != protocol.content() for change in changes)


@pytest.fixture
def search():
    identity = np.concatenate([np.arange(30) % 6, 6 + np.arange(50)])
    protocol = Identification(identity >= 6, np.zeros(80, bool), block_size=16)
    return protocol, faces(identity), people(identity)


@pytest.mark.parametrize("noisy", [[], [0, 6, 7]])
def test_identification(search, noisy):
    protocol, embeddings, labels = search
    protocol = replace(protocol, replaced=np.isin(np.arange(80), noisy))
    rows = [unit(row) for row in embeddings]
    for row in noisy:
        rows[row] = unit(sum(rows[r] for r in range(row % 6, 30, 6) if r not in noisy))
    mated = [rows[a] @ rows[b] for a, b in combinations(range(30), 2) if a % 6 == b % 6]
    impostor = [rows[a] @ other for a in range(30) for other in rows[30:]]
    assert_scores(protocol, embeddings, labels, mated, impostor)
    hits = [
        all(rows[probe] @ rows[mate] > rows[probe] @ other for other in rows[30:])
        for probe, mate in permutations(range(30), 2)
        if probe % 6 == mate % 6
    ]
    found = protocol.score(embeddings, labels, 0.1).assess()
    low, high = found.intervals["rank1"]
    assert 0 < low < np.mean(hits) == found.measures["rank1"] < high < 1


def test_a_tie_with_a_distractor_misses():
    identity = np.array([0, 0, 1])
    protocol = Identification(identity == 1, np.zeros(3, bool))
    assert protocol.score(np.eye(1, 2).repeat(3, 0), people(identity), 0.5).measure()["rank1"] == 0


def test_rank_one_follows_post_processing(search):
    protocol, embeddings, labels = search
    sunk = Rescorer(lambda scores, left, right: scores - 3 * (right >= 30), (-4, 1))
    outcomes = protocol.score(embeddings, labels, 0.1, fit=lambda *_: sunk).outcomes
    assert outcomes["rank1"]["score"].tolist() == [1] * 120


@pytest.mark.parametrize("decimals", [2, 7])
def test_blocks_larger_than_a_part_reduce_as_one_sorted_list_does(monkeypatch, decimals):
    monkeypatch.setattr("analysis.measures.block_scores._CACHED", 64)
    identity = np.arange(200) // 10
    rows = unit_rows(faces(identity)).astype(np.float32)
    cosines, (left, right) = (rows @ rows.T).round(decimals), np.triu_indices(200, 1)
    blocks = AllPairs(30).blocks(np.arange(200), people(identity), lambda a, b: cosines[a][:, b])
    scores = reduce_blocks(blocks, ["A"], 500, fixed_threshold=0.25)
    impostors = np.sort(cosines[left, right][identity[left] != identity[right]])[::-1]
    assert scores.tail_floor == impostors[500]
    assert scores.tail["score"].tolist() == impostors[impostors > impostors[500]].tolist()
    assert scores.fixed[1] == (impostors >= 0.25).sum() and len(scores.mated) == 20 * 45
    assert (scores.histograms.impostor[0] == count_bins(impostors, COSINES)).all()
