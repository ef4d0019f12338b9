import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.measures.folds import contiguous_folds, fold_successes
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.labels import Labels
from analysis.protocols.pair_list import PairList

populations = st.lists(st.lists(st.integers(1, 4), min_size=1, max_size=5), min_size=1, max_size=3)


def labels_of(sizes):
    """Shuffled images. `sizes` lists, for each group, its identities' image counts."""
    counts = np.concatenate(sizes)
    return Labels(
        np.random.default_rng(0).permutation(np.arange(len(counts), dtype=np.int32).repeat(counts)),
        tuple(f"person{index}" for index in range(len(counts))),
        np.arange(len(sizes), dtype=np.int32).repeat(list(map(len, sizes))),
        tuple("abc"[: len(sizes)]),
    )


def embeddings_of(labels):
    rng = np.random.default_rng(1)
    centres = rng.normal(size=(len(labels.identity_names), 5))
    return centres[labels.identity] + 0.7 * rng.normal(size=(len(labels.identity), 5))


def within_group_pairs(labels):
    pairs = itertools.combinations(range(len(labels.identity)), 2)
    return [(a, b) for a, b in pairs if labels.group[a] == labels.group[b]]


def score_each(embeddings, labels, pairs):
    """The cosine, the group and whether it is mated, for each pair."""
    cosines = [
        embeddings[a] @ embeddings[b] / math.hypot(*embeddings[a]) / math.hypot(*embeddings[b])
        for a, b in pairs
    ]
    group = [labels.group[a] for a, _ in pairs]
    is_mated = [labels.identity[a] == labels.identity[b] for a, b in pairs]
    return np.array(cosines), np.array(group, int), np.array(is_mated, bool)


def assert_measures_by_counting(protocol, embeddings, labels, pairs, percent):
    cosines, group, is_mated = score_each(embeddings, labels, pairs)
    impostors = cosines[~is_mated]
    allowed = [s for s in impostors if 100 * (impostors >= s).sum() <= percent * len(impostors)]
    accepted = cosines >= min(allowed) if allowed else cosines > impostors.max()
    measures = protocol.score(embeddings, labels, percent / 100).measure()
    assert measures["threshold"] == pytest.approx(min(allowed, default=impostors.max()), abs=1e-12)
    kinds = {
        "genuines": is_mated,
        "impostors": ~is_mated,
        "false_matches": accepted & ~is_mated,
        "false_non_matches": ~accepted & is_mated,
    }
    for kind, chosen in kinds.items():
        assert measures[kind] == chosen.sum()
        if len(labels.group_names) > 1:
            for index, name in enumerate(labels.group_names):
                assert measures[f"{kind}/{name}"] == chosen[group == index].sum()


def ten_folds_by_loop(cosines, is_mated):
    def accuracy(indices, threshold):
        return np.mean((2 - 2 * cosines[indices] < threshold) == is_mated[indices])

    results, start = [], 0
    for fold in range(10):
        stop = start + len(cosines) // 10 + (fold < len(cosines) % 10)
        others = np.r_[:start, stop : len(cosines)]
        best = max((step / 100 for step in range(400)), key=lambda t: accuracy(others, t))
        results.append(accuracy(np.arange(start, stop), best))
        start = stop
    return sum(results) / 10


@given(populations.filter(lambda s: max(map(len, s)) > 1), st.integers(1, 25), st.integers(1, 99))
@pytest.mark.parametrize("tied", [False, True])
def test_all_pairs_in_blocks_of_any_size_equal_brute_force(tied, sizes, block_size, percent):
    labels = labels_of(sizes)
    embeddings = embeddings_of(labels)
    if tied:
        # Four signs have a norm of 2, so their cosines are exact.
        embeddings = np.sign(embeddings[:, :4])
    pairs = within_group_pairs(labels)
    assert_measures_by_counting(AllPairs(block_size), embeddings, labels, pairs, percent)


@given(populations)
def test_pair_counts_equal_a_count_of_the_pairs(sizes):
    labels = labels_of(sizes)
    pairs = within_group_pairs(labels)
    listed = PairList(np.array(pairs[::2], np.int64).reshape(-1, 2))
    for protocol, chosen in ((AllPairs(), pairs), (listed, pairs[::2])):
        _, group, is_mated = score_each(embeddings_of(labels), labels, chosen)
        expected = [
            [(kind & (group == g)).sum() for g in range(len(sizes))]
            for kind in (is_mated, ~is_mated)
        ]
        assert [counts.tolist() for counts in protocol.pair_counts(labels)] == expected


def test_groups_of_images_and_strata_limit_the_pairs():
    labels = labels_of([[4, 4, 3], [5, 3]])
    group, strata = np.random.default_rng(3).integers(0, 2, (2, 19), np.int32)
    labels = replace(labels, image_groups=group, strata=strata)
    pairs = [(a, b) for a, b in within_group_pairs(labels) if strata[a] == strata[b]]
    assert_measures_by_counting(AllPairs(3), embeddings_of(labels), labels, pairs, 20)
    assert np.sum(AllPairs().pair_counts(labels)) == len(pairs)


def test_a_fixed_threshold_gives_the_deployed_rates_even_below_the_tail():
    labels = labels_of([[6] * 40, [6] * 30])
    embeddings = embeddings_of(labels).astype(np.float32)
    cosines, group, is_mated = score_each(embeddings, labels, within_group_pairs(labels))
    measures = AllPairs(100).score(embeddings, labels, 0.01, fixed_threshold=-0.6).assess().measures
    assert measures["deployed_tmr"] == pytest.approx(np.mean(cosines[is_mated] >= -0.6))
    expected = [np.mean(cosines[~is_mated & (group == g)] >= -0.6) for g in (0, 1)]
    assert [measures["deployed_fmr/a"], measures["deployed_fmr/b"]] == pytest.approx(expected)
    assert measures["deployed_worst_fmr"] == pytest.approx(max(expected))


def test_pair_counts_go_beyond_32_bits():
    mated, impostor = AllPairs().pair_counts(labels_of([[70_000, 70_000]]))
    assert (mated.tolist(), impostor.tolist()) == ([70_000 * 69_999], [70_000**2])


def test_scores_name_the_identities_at_both_ends():
    labels = labels_of([[3, 2, 2], [2, 3]])
    embeddings, pairs = embeddings_of(labels), within_group_pairs(labels)
    scores = AllPairs(3).score(embeddings, labels, 0.5).scores
    cosines, _, _ = score_each(embeddings, labels, pairs)
    assert (len(scores.mated), len(scores.tail)) == (9, 22)
    for pair in np.concatenate([scores.mated, scores.tail]):
        ends = pairs[np.abs(cosines - pair["score"]).argmin()]
        assert {pair["left"], pair["right"]} == set(labels.identity[list(ends)])


@pytest.mark.parametrize("value", [0, 1])
def test_a_collapsed_network_matches_nothing(value):
    labels = labels_of([[3, 3, 3], [3, 3]])
    measures = AllPairs(4).score(np.full((15, 4), value, np.float32), labels, 0.1).measure()
    assert (measures["tmr"], measures["fmr"], measures["fpd"]) == (0, 0, None)


@pytest.mark.parametrize("count", [10, 60, 137])
def test_ten_fold_accuracy_equals_a_plain_loop(count):
    rng = np.random.default_rng(count)
    is_mated = rng.random(count) < 0.5
    cosines = rng.normal(0.3 * is_mated, 0.2)
    successes = fold_successes(cosines, is_mated, contiguous_folds(count))
    assert successes.mean() == pytest.approx(ten_folds_by_loop(cosines, is_mated))


def test_a_pair_list_scores_its_own_pairs_with_an_accuracy_for_each_group():
    labels = labels_of([[5, 5, 4], [6, 5]])
    embeddings = embeddings_of(labels)
    pairs = np.random.default_rng(2).permutation(within_group_pairs(labels))[:100]
    assert_measures_by_counting(PairList(pairs), embeddings, labels, pairs, 10)

    cosines, group, is_mated = score_each(embeddings, labels, pairs)
    expected = [ten_folds_by_loop(cosines[group == g], is_mated[group == g]) for g in range(2)]
    measures = PairList(pairs).score(embeddings, labels, 0.1).measure()
    assert [measures["accuracy/a"], measures["accuracy/b"]] == pytest.approx(expected)
    assert measures["accuracy"] == pytest.approx(sum(expected) / 2)


def test_a_group_with_fewer_pairs_than_folds_leaves_accuracy_undefined():
    labels = labels_of([[4, 4], [2, 2]])
    protocol = PairList(np.array(within_group_pairs(labels)))
    measures = protocol.score(embeddings_of(labels), labels, 0.1).measure()
    assert measures["accuracy/a"] > 0
    assert measures.get("accuracy/b") is measures.get("accuracy") is None


def test_taking_images_renumbers_identities_and_groups_but_keeps_their_names():
    labels = labels_of([[2, 2], [2], [2, 2]])
    images = np.flatnonzero(np.isin(labels.identity, [1, 4]))
    taken = labels.take(images)
    assert (taken.identity_names, taken.group_names) == (("person1", "person4"), ("a", "c"))
    assert (
        taken.identity.tolist() == taken.group.tolist() == (labels.identity[images] == 4).tolist()
    )
