"""Turns a reader's list of images into a checked ImageSet."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.errors import InputError, name_some
from analysis.io.text_lists import plain, read_lines
from analysis.protocols.labels import UNGROUPED, Labels
from trainers.data.image_set import ImageSet
from trainers.data.images import alignment
from trainers.data.images.encoded import EncodedImages, content_hash
from trainers.data.images.survey import survey
from trainers.data.reading.reader import ReadOptions
from trainers.data.variations import yaw_from_landmarks

# Aligned crops are 112 pixels wide. Far larger images are almost always loose crops.
_LOOSE_CROP_SIDE = 200

Mask = NDArray[np.bool_]


def label_images(identities: Sequence[str], groups: Sequence[str] | None = None) -> Labels:
    """Build labels from each image's names. One name under two groups is two identities."""
    people = zip(
        [UNGROUPED] * len(identities) if groups is None else groups, identities, strict=True
    )
    numbers: dict[tuple[str, str], int] = {}
    identity = [numbers.setdefault(person, len(numbers)) for person in people]
    group_numbers: dict[str, int] = {}
    identity_groups = [group_numbers.setdefault(group, len(group_numbers)) for group, _ in numbers]
    return Labels(
        np.array(identity, np.int32),
        tuple(name for _, name in numbers),
        np.array(identity_groups, np.int32),
        tuple(group_numbers),
    )


def checked_set(
    source: EncodedImages,
    labels: Labels,
    options: ReadOptions,
    landmarks: NDArray[np.floating] | None = None,
    columns: Mapping[str, pd.Categorical] | None = None,
    *,
    faults: Mapping[int, str] | None = None,
    reported: Collection[int] = (),
) -> tuple[ImageSet, Mask]:
    """Check every image. Return the usable ones in order, and their mask over the source.

    Missing, broken and excluded images are refused or left out, as the options say. A reader with a
    pair list passes the mask to `pair_lists.usable_pairs`.

    `faults` maps the index of each image that the reader itself found faulty to the reason.
    `reported` images are left out with no message, because the reader has already given one.
    """
    hashes, sizes, broken = survey(source)
    source = replace(source, sizes=sizes, checksums=hashes.astype(np.uint16))
    images = ImageSet(source, np.arange(len(source)), hashes, labels, columns=columns or {})
    kept = np.ones(len(source), bool)
    if options.exclude is not None:
        kept = ~_excluded(source, labels, options.exclude, options)
    kept[list(reported)] = False
    faults = {at: fault for at, fault in sorted({**broken, **(faults or {})}.items()) if kept[at]}
    kept &= ~set_aside(images, faults, f"in {source.location} cannot be read", options)
    if landmarks is not None:
        images, kept = with_landmarks(images, landmarks, kept, options)
    if faults and not kept.any():
        first, fault = next(iter(faults.items()))
        raise InputError(
            f"no image of {source.location} is usable: {plain(source.name(first))} ({fault})"
        )
    return keep_images(images, kept), kept


def keep_images(images: ImageSet, kept: Mask) -> ImageSet:
    if not kept.any():
        raise InputError("none of the data set's images is left")
    return images if kept.all() else images.take(np.flatnonzero(kept))


def set_aside(
    images: ImageSet,
    faults: Mapping[int, str],
    what: str,
    options: ReadOptions,
    key: Literal["bad_images", "unlabelled"] = "bad_images",
) -> Mask:
    """Refuse the faulty images, or warn if the option `key` is "skip". Return their mask."""
    faulty = np.zeros(len(images), bool)
    faulty[list(faults)] = True
    if not faults:
        return faulty
    source = images.source
    name = source.name if isinstance(source, EncodedImages) else str
    names = [
        plain(name(images.rows[at])) + (f" ({fault})" if fault else "")
        for at, fault in faults.items()
    ]
    counts = _count(images.labels, faulty, "skipped", options)
    message = f"{len(names):,} image(s) {what} ({counts}): {name_some(names)}."
    if getattr(options, key) == "skip":
        options.problems.warn(f"{message} They are skipped.", names)
    else:
        options.problems.error(f"{message} To go on without them, set `{key}: skip`.", names)
    return faulty


def with_landmarks(
    images: ImageSet, landmarks: NDArray[np.floating], kept: Mask, options: ReadOptions
) -> tuple[ImageSet, Mask]:
    """Estimate yaw from the landmarks, and make the source align by them if it should.

    Also returns `kept` without the images that cannot be aligned.
    """
    source, rows = images.source, images.rows
    assert isinstance(source, EncodedImages) and source.sizes is not None
    points, sizes, hashes = np.array(landmarks, np.float32), source.sizes[rows], images.hashes
    if images.yaw is None:
        images = replace(images, yaw=yaw_from_landmarks(points))
    are_crops = bool((sizes[kept] <= alignment.SIDE).all())
    if options.align is False or (options.align is None and are_crops):
        return images, kept
    lacking = np.isnan(points.sum(axis=(1, 2)))
    if source.landmarks is not None:
        # A label table's landmarks replace the format's own, which still fill any gaps.
        points[lacking], hashes = (
            source.landmarks[rows[lacking]],
            hashes ^ _marks(source.landmarks[rows]),
        )
    faults = {
        index: "no landmarks" if lacking[index] else "its landmarks fit no face in it"
        for index in np.flatnonzero(kept & ~alignment.usable(points, sizes)).tolist()
    }
    kept = kept & ~set_aside(images, faults, "cannot be aligned", options)
    by_row = np.zeros((len(source), 5, 2), np.float32)
    by_row[rows] = points
    aligned = replace(source, landmarks=by_row)
    return replace(images, source=aligned, hashes=hashes ^ _marks(points)), kept


def _marks(landmarks: NDArray[np.float32]) -> NDArray[np.uint64]:
    """A hash of each image's landmarks, since other landmarks give other pixels from a file."""
    return np.array([content_hash(face.tobytes()) for face in landmarks.astype("<f4")], np.uint64)


def check_alignment(images: ImageSet, options: ReadOptions) -> None:
    """Report images that need aligning but have no landmarks."""
    source = images.source
    if not isinstance(source, EncodedImages) or source.sizes is None:
        return
    if source.landmarks is not None or options.align is False:
        return
    remedy = "Give landmarks `x1, y1 ... x5, y5` in a `labels` table"
    if options.align:
        options.problems.error(f"`align: true` needs landmarks. {remedy}.")
    elif (side := int(np.median(source.sizes[images.rows].min(axis=1)))) >= _LOOSE_CROP_SIDE:
        options.problems.warn(
            f"the images in {source.location} are about {side} pixels wide, and are resized, not "
            f"aligned. {remedy}, or set `align: false` if they are aligned already."
        )


def _excluded(source: EncodedImages, labels: Labels, path: Path, options: ReadOptions) -> Mask:
    listed = {line.strip('"').replace("\\", "/") for _, line in read_lines(path)}
    if not listed:
        options.problems.warn(f"the exclusion list {path} is empty.")
    excluded = np.array([name in listed for name in labels.identity_names])[labels.identity]
    unmatched = listed - set(labels.identity_names)
    for index, name in enumerate(map(plain, source.all_names()) if unmatched else ()):
        if name in listed:
            excluded[index] = True
            unmatched.discard(name)
    if excluded.any():
        _count(labels, excluded, "excluded", options)
    if unmatched:
        options.problems.warn(
            f"{len(unmatched):,} of the {len(listed):,} names in {path} match no identity (such as "
            f"{labels.identity_names[0]}) and no image (such as {plain(source.name(0))}): "
            f"{name_some(sorted(unmatched))}.",
            sorted(unmatched),
        )
    return excluded


def _count(labels: Labels, images: Mask, reason: str, options: ReadOptions) -> str:
    """Record how many of each group's images are left out, and return the counts as text."""
    totals = np.bincount(labels.group, minlength=len(labels.group_names))
    counts = np.bincount(labels.group[images], minlength=len(totals))
    recorded = options.problems.left_out.setdefault(reason, {})
    for name, count in zip(labels.group_names, counts.tolist(), strict=True):
        recorded[name] = recorded.get(name, 0) + count
    if labels.group_names == (UNGROUPED,):
        return f"of {totals[0]:,}"
    return ", ".join(
        f"{name} {count:,} of {total:,}"
        for name, count, total in zip(labels.group_names, counts, totals, strict=True)
    )
