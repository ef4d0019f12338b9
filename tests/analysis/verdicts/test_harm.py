"""A model is fairer only if no group is recognised worse. The scores come from embeddings here."""

from dataclasses import replace

import numpy as np
import pytest

from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.labels import Labels
from analysis.verdicts.contrast import Contrast
from analysis.verdicts.final_runs import FinalRuns
from analysis.verdicts.harm import below_floor, harms
from analysis.verdicts.judge import judge

# The small group's people look alike, which gives it most of the false matches.
GROUPS = np.array([0] * 60 + [1] * 180, np.int32)
LABELS = Labels(np.arange(240, dtype=np.int32).repeat(3), ("",) * 240, GROUPS, ("Small", "Large"))


def runs_with(noise=0.0, shift=0.0):
    """Three models whose small group gets noise in its embeddings, or a shift in its scores."""
    people = np.random.default_rng(0).normal(size=(240, 48))
    people[GROUPS == 0, 0] += 2.6
    is_small, by_seed = LABELS.group == 0, {}
    for seed in range(3):
        random = np.random.default_rng([seed, int(100 * noise)])
        embeddings = people[LABELS.identity] + random.normal(size=(720, 48))
        embeddings[is_small] += noise * random.normal(size=(is_small.sum(), 48))

        def scorer(left, right):
            return left @ right.T + (shift if len(left) == is_small.sum() else 0)

        by_seed[seed] = AllPairs().score(embeddings, LABELS, 1e-2, scorer).assess()
    return FinalRuns("test", "cell", "none", f"{noise} {shift}", by_seed)


@pytest.fixture(scope="module")
def baseline():
    return runs_with()


@pytest.mark.parametrize(("noise", "is_below"), [(0.6, None), (100, True)])
def test_noise_on_one_groups_embeddings_is_levelling_down(baseline, noise, is_below):
    contrast = Contrast([runs_with(noise)], [baseline])
    found = judge(contrast, "fpd", 0.05)
    assert found.value < found.baseline_value and found.verdict == "levelled down"
    assert found.flags[0].startswith("Small is recognised worse")
    assert not is_below or below_floor(contrast, 0.9) == ["Small"]


def test_a_shift_that_evens_out_false_matches_is_better_and_above_the_floor(baseline):
    contrast = Contrast([runs_with(shift=-0.06)], [baseline])
    ours, theirs = contrast.means("fnmr/Small")
    assert ours > theirs, "at the shared threshold the group pays for its fewer false matches"
    assert (judge(contrast, "fpd", 0.05).verdict, below_floor(contrast, 0.9)) == ("better", [])


def test_a_shift_that_rejects_a_group_outright_is_below_its_floor(baseline):
    assert below_floor(Contrast([runs_with(shift=-0.4)], [baseline]), 0.9) == ["Small"]


def test_a_large_loss_counts_untested_unless_validation_speaks_against_it(baseline):
    # One wrecked seed of three is too unsteady for the test to show.
    damaged = [replace(baseline, by_seed=baseline.by_seed | {0: runs_with(100).first})]
    sound = [baseline]
    assert next(harms(Contrast(damaged, sound))).startswith("Small is recognised worse")
    assert not list(harms(Contrast(damaged, sound, validation=Contrast(sound, sound))))


def test_a_shift_far_beyond_equal_false_match_rates_is_harm_unless_validation_differs(baseline):
    overshot, sound = [runs_with(shift=-0.25)], [baseline]
    assert next(harms(Contrast(overshot, sound))).startswith("Small is rejected far more often")
    assert not list(harms(Contrast(overshot, sound, validation=Contrast(sound, sound))))
