"""The interval and the verdict of one difference between two methods."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from analysis.measures.metrics import METRICS
from analysis.verdicts.paired_test import paired_difference

TMR = METRICS["tmr"]


def gaussian_study(random, seed_noise, identity_noise=1.0, gain=0.0):
    """Values [method, seed] and their replicates, with every source of noise of a real study."""
    count = len(seed_noise)

    def by_identities(*draws):
        shared = identity_noise * random.normal(size=(count, 1, *draws))
        return shared + 0.5 * random.normal(size=(count, 3, *draws))

    values = by_identities() + np.array(seed_noise)[:, None] * random.normal(size=(count, 3))
    values[1] += gain
    return values, values[..., None] + by_identities(150)


def differences_of(values, replicates):
    metric = replace(TMR, bounds=(-np.inf, np.inf))
    return [
        paired_difference(
            values[at] - values[0],
            replicates[at] - replicates[0],
            metric,
            len(values) - 1,
            values[[0, at, *np.delete(range(len(values)), [0, at])]],
        )
        for at in range(1, len(values))
    ]


@pytest.mark.parametrize("identity_noise", [0, 1, 10])
@pytest.mark.parametrize(
    "seed_noise", [[0, 0], [3, 3], [1] * 6, [1, 5, 1, 1], [5, 1, 1, 1], [1, 1, 50]]
)
def test_identical_methods_are_rarely_called_different(seed_noise, identity_noise):
    random = np.random.default_rng(0)
    studies = [
        differences_of(*gaussian_study(random, seed_noise, identity_noise)) for _ in range(600)
    ]
    wrong = [any(each.verdict != "not distinguishable" for each in found) for found in studies]
    # 5%, and two standard errors of this simulation.
    assert np.mean(wrong) <= 0.068


@pytest.mark.parametrize("seed_noise", [[1, 1], [1] * 4])
def test_a_gain_of_the_detectable_size_is_found_about_four_times_in_five(seed_noise):
    random = np.random.default_rng(0)
    sizes = [differences_of(*gaussian_study(random, seed_noise))[0].detectable for _ in range(200)]
    studies = (gaussian_study(random, seed_noise, gain=np.median(sizes)) for _ in range(300))
    found = [differences_of(*study)[0].verdict == "better" for study in studies]
    assert 0.65 < np.mean(found) < 0.92


def test_without_identity_noise_the_interval_is_students_with_bonferronis_level():
    by_seed = np.array([0.05, 0.06, 0.08, 0.055])
    found = paired_difference(by_seed, np.zeros((4, 200)), TMR, comparisons=5)
    expected = stats.ttest_1samp(by_seed, 0).confidence_interval(0.99)
    assert (found.low, found.high, found.verdict) == (*map(pytest.approx, expected), "better")
    assert paired_difference(by_seed, np.zeros((4, 200)), METRICS["fpd"], 5).verdict == "worse"


def test_a_collapsed_run_in_another_cell_erases_no_verdict():
    peers = np.array([[0.80, 0.81, 0.805], [0.85, 0.861, 0.854], [0.9, 0.905, 0.04]])
    alone, together = (
        paired_difference(peers[1] - peers[0], np.zeros((3, 200)), TMR, 1, known)
        for known in (None, peers)
    )
    assert together == alone and alone.verdict == "better"


def test_one_seed_gives_an_interval_but_no_verdict():
    replicates = np.random.default_rng(0).normal(0.3, 0.01, (1, 1000))
    found = paired_difference(np.array([0.3]), replicates, TMR, comparisons=1)
    assert (found.low, found.high) == pytest.approx((0.28, 0.32), abs=2e-3)
    assert found.verdict == "no verdict" and np.isnan(found.detectable)
