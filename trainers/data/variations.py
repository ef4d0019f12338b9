"""Variations that a data set labels: its groups, its poses, and any column of its label table."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from trainers.data.image_set import ImageSet
from trainers.data.pose import POSE_CLASSES, pose_bins

GROUP, POSE, YAW = "group", "pose", "yaw"
# Of MvCoM's black squares, in pixels of an aligned crop.
OCCLUSION_SIDES = (5, 11, 17, 23, 29)
UNLABELLED = -1
# A column with more values than this holds measurements or names, not classes.
MAX_CLASSES = 50


def labelled_variations(images: ImageSet) -> dict[str, tuple[str, ...]]:
    """The class names of each variation that has at least two classes in these images."""
    found = {
        name: tuple(column.remove_unused_categories().categories)
        for name, column in images.columns.items()
    }
    found[GROUP] = images.labels.group_names
    found = {name: classes for name, classes in found.items() if 2 <= len(classes) <= MAX_CLASSES}
    if images.yaw is not None and not np.isnan(images.yaw).all():
        found[POSE] = POSE_CLASSES
    return found


def class_labels(images: ImageSet, variation: str, classes: Sequence[str]) -> NDArray[np.int64]:
    """Each image's index in `classes`, which may come from another set, or UNLABELLED."""
    if variation == POSE and images.yaw is not None:
        return np.nan_to_num(pose_bins(images.yaw), nan=UNLABELLED).astype(np.int64)
    if variation == GROUP:
        column = pd.Categorical.from_codes(images.labels.group, images.labels.group_names)
    elif variation in images.columns:
        column = images.columns[variation]
    else:
        return np.full(len(images), UNLABELLED)
    # Two tables may spell a class in different letter case.
    numbers = {name.lower(): number for number, name in enumerate(classes)}
    numbers |= {name: number for number, name in enumerate(classes)}
    own = [numbers.get(name, numbers.get(name.lower(), UNLABELLED)) for name in column.categories]
    return np.array([*own, UNLABELLED], np.int64)[column.codes]
