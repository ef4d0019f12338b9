"""Adding seeds until a comparison is clear must not add false verdicts."""

import numpy as np
import pytest

from analysis.verdicts.looks import _is_open, alpha_share
from analysis.verdicts.paired_test import paired_difference


@pytest.mark.parametrize("looks", [[4], [3, 6], [3, 5, 10]])
def test_the_looks_share_one_level(looks):
    assert sum(alpha_share(looks, seeds) for seeds in looks) == pytest.approx(1)


def test_identical_methods_keep_their_error_rate_when_validation_and_test_share_all_luck():
    random, looks, wrong = np.random.default_rng(0), [3, 5, 10], []
    for _ in range(2000):
        samples = np.tile(random.normal(size=(10, 1)), 101)
        for seeds in looks:
            found = paired_difference(samples[:seeds])
            if not _is_open(found, 0.05, looks):
                break
        wrong.append(found.sign(0.05 * alpha_share(looks, seeds)) != 0)
    assert 0.02 < np.mean(wrong) <= 0.05
