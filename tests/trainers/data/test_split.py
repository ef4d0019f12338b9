import numpy as np

from trainers.data.open import open_synthetic
from trainers.data.split import sample_identities, split_identities
from trainers.data.synthetic.population import SyntheticSettings


def test_the_split_is_by_identity_within_each_group():
    images = open_synthetic(SyntheticSettings(identities=60, imbalance=1), "train")
    parts = split_identities(images, 0.2, 0.1, seed=0)
    sizes = [np.bincount(part.labels.identity_groups).tolist() for part in parts]
    assert sizes == [[14] * 3, [4] * 3, [2] * 3]
    assert len({name for part in parts for name in part.labels.identity_names}) == 60
    assert sum(map(len, parts)) == len(images)
    assert split_identities(images, 0.2, 0, seed=0)[1].fingerprint == parts[1].fingerprint
    assert split_identities(images, 0.2, 0, seed=1)[1].fingerprint != parts[1].fingerprint
    assert len(split_identities(images, 0.99, 0, seed=0)[0].labels.identity_names) == 3
    assert len(sample_identities(images, len(images) // 2).labels.identity_names) == 30
