import numpy as np
import pytest

from analysis.measures.gaussian_tail import gaussian_fpd
from analysis.measures.histograms import COSINES, Histograms, count_bins


def histograms_of(groups):
    counts = np.array([count_bins(scores, COSINES) for scores in groups])
    return Histograms(tuple("ABC"[: len(groups)]), COSINES, counts, counts)


@pytest.mark.parametrize(("mean", "deviation"), [(0, 0.1), (0.03, 0.1), (0, 0.115)])
def test_a_few_pairs_give_the_fpd_that_counting_very_many_does(mean, deviation):
    random = np.random.default_rng(0)
    groups = random.normal(0, 0.1, 4_000_000), random.normal(mean, deviation, 2_000_000)
    threshold = np.quantile(np.concatenate(groups), 1 - 1e-3)
    low, high = sorted((scores >= threshold).mean() for scores in groups)
    few = histograms_of([scores[: len(scores) // 40] for scores in groups])
    assert gaussian_fpd(few, 1e-3) == pytest.approx((high - low) / (high + low), abs=0.05)


def test_a_collapsed_model_has_a_value_and_a_single_group_has_none():
    same, nothing = np.ones(10), np.empty(0)
    assert gaussian_fpd(histograms_of([same, same, nothing]), 1e-3) == 0
    assert gaussian_fpd(histograms_of([same, nothing]), 1e-3) is None
