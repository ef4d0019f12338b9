"""Adding seeds until a comparison is clear must not add false verdicts."""

import numpy as np
import pytest

from analysis.verdicts.looks import _is_open, alpha_share
from analysis.verdicts.paired_test import Difference
from search_spaces.file.schema import AdaptiveSeeds


def after_the_looks(validation, test, looks):
    """Whether the test set gives a verdict, and on how many seeds."""
    closed = (n for n in looks if not _is_open(difference(validation[:n]), 0.05, looks))
    seeds = next(closed, looks[-1])
    return difference(test[:seeds]).sign(0.05 * alpha_share(looks)) != 0, seeds


def difference(by_seed):
    return Difference(by_seed.mean(), len(by_seed), by_seed.var(ddof=1), len(by_seed) - 1, 0, 0)


@pytest.mark.parametrize(
    ("shared", "start", "most"),
    [(0, 3, 10), (0.5, 3, 10), (0.9, 3, 10), (1, 3, 10), (1, 2, 4), (1, 3, 30), (1, 10, 17)],
)
def test_identical_methods_keep_their_error_rate_however_much_luck_the_sets_share(
    shared, start, most
):
    looks = AdaptiveSeeds(start=start, max=most).looks
    luck, *own = np.random.default_rng(0).normal(size=(3, 6000, most))
    validation, test = (shared**0.5 * luck + (1 - shared) ** 0.5 * each for each in own)
    wrong = [after_the_looks(*both, looks)[0] for both in zip(validation, test, strict=True)]
    assert 0.02 < np.mean(wrong) <= 0.05


def test_a_clear_gain_and_a_hopeless_one_stop_sooner_than_a_doubtful_one():
    noise = np.random.default_rng(0).normal(size=(300, 10))
    hopeless, doubtful, clear = (
        np.mean([after_the_looks(own + gain, own + gain, [3, 5, 7, 10])[1] for own in noise])
        for gain in (0, 1, 6)
    )
    assert max(hopeless, clear) < 6 < doubtful
