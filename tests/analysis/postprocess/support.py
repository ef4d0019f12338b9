"""Embeddings with a known bias."""

import numpy as np

from analysis.postprocess.cohort import Cohort
from analysis.protocols.base import unit_rows
from analysis.protocols.labels import Labels


def labels_of(group_names, identities, images):
    count = len(group_names) * identities
    return Labels(
        np.repeat(np.arange(count, dtype=np.int32), images),
        tuple(map(str, range(count))),
        np.repeat(np.arange(len(group_names), dtype=np.int32), identities),
        tuple(group_names),
    )


def people(seed, crowding, identities, images, noise=0.9, dimensions=32):
    """Each group leans towards an axis of its own, which raises its impostor scores."""
    random, labels = np.random.default_rng(seed), labels_of(crowding, identities, images)
    centres = unit_rows(random.normal(size=(len(labels.identity_names), dimensions)))
    unit = centres[labels.identity]
    unit = unit_rows(unit + noise * unit_rows(random.normal(size=unit.shape)))
    for group, (name, lean) in enumerate(crowding.items()):
        unit[labels.group == group, "abcd".index(name.lower())] += lean
    return Cohort(unit_rows(unit), labels)


def within_group_pairs(faces):
    group = faces.labels.group
    left, right = np.nonzero(np.triu(group[:, None] == group, 1))
    return (faces.unit @ faces.unit.T)[left, right], left, right
