"""One small set for each protocol, and a comparison of everything that scoring keeps."""

from dataclasses import asdict
from unittest import mock

import numpy as np

from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.identification import Identification
from analysis.protocols.labels import Labels
from analysis.protocols.pair_list import PairList
from analysis.protocols.templates import Templates

_random = np.random.default_rng(0)
_IDENTITY = np.sort(_random.integers(40, size=600))
LABELS = Labels(_IDENTITY, tuple(map(str, range(40))), np.arange(40) % 2, ("A", "B", "Empty"))
_LISTED = _random.integers(600, size=(4000, 2))
_TEMPLATE = np.unique(2 * np.arange(600) // 3 + 600 * _IDENTITY, return_inverse=True)[1]

PROTOCOLS = {
    "all pairs": AllPairs(64),
    "one block a group": AllPairs(),
    "pair list": PairList(_LISTED[np.equal(*LABELS.group[_LISTED].T)]),
    "templates": Templates(
        _TEMPLATE,
        np.arange(600),
        np.ones(600, np.float32),
        _random.integers(_TEMPLATE.max() + 1, size=(9000, 2)),
    ),
    "identification": Identification(_IDENTITY >= 10, np.zeros(600, bool), 32),
}
SMOOTH = (_random.normal(size=(40, 16))[_IDENTITY] + _random.normal(size=(600, 16))).astype("f4")
# Their cosines are eighths. So most are tied, all lie on a bin's edge, and none is rounded.
COARSE = np.sign(SMOOTH)


def small_limits():
    """So that these sets overflow the tail and the sample, as large ones do."""
    return mock.patch.multiple("analysis.measures.scores", _MIN_TAIL=200, _SAMPLE_PER_GROUP=500)


def assert_same_scores(found, expected):
    """Bit for bit, and in the same order."""
    assert len(expected.scores.sample) and expected.scores.tail_floor > -np.inf
    np.testing.assert_equal(asdict(found), asdict(expected))
