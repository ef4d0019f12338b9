"""Where one person holds many of the pairs, verdicts and the search weigh people equally."""

import numpy as np
import pytest

from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import unit_rows
from analysis.protocols.labels import Labels
from analysis.verdicts.contrast import Contrast
from analysis.verdicts.final_runs import FinalRuns
from analysis.verdicts.judge import judge
from orchestrator.planning.ranking import steady

PEOPLE = 80


def runs(most_images, noise, their_noise):
    """Two seeds. The first person has `most_images`, with `their_noise`, and the others four."""
    sizes = [most_images] + [4] * (PEOPLE - 1)
    identity = np.arange(PEOPLE, dtype=np.int32).repeat(sizes)
    groups = np.arange(PEOPLE, dtype=np.int32) % 2
    labels = Labels(identity, tuple(map(str, range(PEOPLE))), groups, ("A", "B"))
    random = np.random.default_rng(0)
    centres = random.normal(size=(PEOPLE, 16))[identity]
    offsets = np.where(identity, noise, their_noise)[:, None] * random.normal(size=centres.shape)
    found = AllPairs().score(unit_rows(centres + offsets), labels, 0.01).assess()
    return FinalRuns("test", "cell", "none", "cell", {0: found, 1: found})


@pytest.mark.parametrize(("most_images", "column"), [(4, "tmr"), (60, "people_tmr")])
def test_the_tested_difference_is_by_person_only_where_one_person_dominates(most_images, column):
    ours, theirs = runs(most_images, 0.6, 0.6), runs(most_images, 0.9, 0.9)
    found = judge(Contrast([ours], [theirs]), "tmr", 0.05)
    assert found.verdict == "better" and ("by person" in found.tested) == (most_images > 4)
    assert found.value == ours.first.measures["tmr"]
    assert found.difference == pytest.approx((ours.values(column) - theirs.values(column))[0])


def test_a_gain_on_one_much_photographed_person_wins_no_verdict_and_no_search():
    ours, theirs = runs(60, 0.9, 0.2), runs(60, 0.6, 1.5)
    found = judge(Contrast([ours], [theirs]), "tmr", 0.05)
    assert found.value > found.baseline_value + 0.3 and found.high < 0
    assert found.verdict == "not distinguishable" and "over pairs" in found.flags[0]
    assert steady([ours.first.measures, theirs.first.measures], "tmr").argmax() == 1
