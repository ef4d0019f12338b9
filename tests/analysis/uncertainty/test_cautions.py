"""A caution names what really limits a figure."""

import numpy as np
import pytest

from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.labels import Labels
from analysis.uncertainty.assessment import Assessment
from tests.analysis.uncertainty.test_uncertainty import hub_embeddings, labels_of


def assessed(labels, fmr) -> Assessment:
    return AllPairs().score(hub_embeddings(labels, np.random.default_rng(0)), labels, fmr).assess()


@pytest.mark.parametrize(("fmr", "few_errors"), [(1e-3, True), (3e-3, False)])
def test_a_higher_fmr_does_not_silence_the_caution_about_a_small_group(fmr, few_errors):
    warnings = " ".join(assessed(labels_of([0] * 16 + [1] * 45, 8), fmr).warnings)
    assert "The limit is the 16 identities of A" in warnings
    assert "would give enough" not in warnings
    assert ("without more identities" in warnings) == few_errors


def test_many_people_with_equal_shares_get_no_caution():
    assert assessed(labels_of([0, 1] * 250, 3), 0.02).warnings == []


@pytest.mark.parametrize(("groups", "whose"), [(1, "75% of them"), (2, "86% of those of A")])
def test_one_person_with_most_of_the_mated_pairs_is_pointed_out(groups, whose):
    identity = np.arange(60, dtype=np.int32).repeat([33] + [3] * 59)
    names = tuple(map(str, range(60)))
    labels = Labels(identity, names, np.arange(60, dtype=np.int32) % groups, ("A", "B")[:groups])
    assert any(f"one person holds {whose}." in text for text in assessed(labels, 0.02).warnings)
