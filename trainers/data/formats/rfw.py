"""Reads RFW's format: `data/<group>/<identity>/` beside `txts/<group>/<group>_pairs.txt`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.io.text_lists import plain
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import Protocol
from analysis.protocols.pair_list import PairList
from trainers.data.formats.folders import folder_labels, is_stray, list_images
from trainers.data.formats.lfw import numbered_pairs
from trainers.data.formats.pair_lists import (
    bare,
    check_balance,
    locate,
    number_pairs,
    read_numbers,
    read_rows,
    slashed,
    unexpected,
    unwrapped,
    usable_pairs,
    with_missing,
)
from trainers.data.image_set import ImageSet
from trainers.data.images.image_files import ImageFiles
from trainers.data.reading.checking import checked_set
from trainers.data.reading.problems import Problems
from trainers.data.reading.reader import Format, ReadOptions


def _matches(root: Path) -> bool:
    root = unwrapped(root, "txts")
    return (root / "data").is_dir() and (root / "txts").is_dir()


def _read(root: Path, options: ReadOptions) -> tuple[ImageSet, Protocol]:
    if not _matches(root):
        raise InputError(f"{root} must hold RFW's folders `data` and `txts`")
    root = unwrapped(root, "txts")
    folder, pairs = root / "data", None
    if options.protocol == "all_pairs":
        listed = (name for path in _lists(root) for pair in _read_list(path) for name in pair)
        present = list_images(folder, options.problems)
        # Folders may wrap the groups here too.
        start = present[0][:-3]
        folder, present = folder.joinpath(*start), [parts[len(start) :] for parts in present]
        names = files = ["/".join(parts) for parts in with_missing(present, listed)]
    else:
        names, pairs = number_pairs(_read_pairs(root, options.problems))
        folder, files, _ = locate(folder, names)
    labels = folder_labels([tuple(name.split("/")) for name in names])
    landmarks = _read_landmarks(root, names)
    images, kept = checked_set(ImageFiles.of(folder, files), labels, options, landmarks)
    if pairs is None:
        return images, AllPairs()
    return images, usable_pairs(PairList(pairs), labels, kept, options.problems)


def _lists(root: Path) -> list[Path]:
    found = (root / "txts").glob("*/*_pairs.txt")
    return sorted(
        path for path in found if not is_stray(path.name) and not is_stray(path.parent.name)
    )


def _read_list(path: Path) -> list[tuple[str, str]]:
    group, pairs = plain(path.parent.name), numbered_pairs(read_rows(path, fewest=3))
    return [(f"{group}/{left}", f"{group}/{right}") for left, right in pairs]


def _read_pairs(root: Path, problems: Problems) -> list[tuple[str, str]]:
    # A group with only a list, or only images, must not drop out of the measures unnoticed.
    groups = {folder.name for folder in (root / "data").glob("*/")}
    groups |= {path.parent.name for path in _lists(root)}
    pairs = []
    for group in sorted((name for name in groups if not is_stray(name)), key=plain):
        path = root / "txts" / group / f"{group}_pairs.txt"
        own = _read_list(path)
        check_balance(path, [a.split("/")[1] == b.split("/")[1] for a, b in own], problems)
        pairs += own
    if not pairs:
        raise InputError(f"{root / 'data'} must hold <group>/<identity>/<image> folders")
    return pairs


def _read_landmarks(root: Path, names: Sequence[str]) -> NDArray[np.floating] | None:
    """Five points for each image, NaN where it has none. None if the set has no such lists."""
    found = {}
    for path in sorted((root / "txts").glob("*/*_lmk.txt")):
        if is_stray(path.name):
            continue
        for place, fields in read_rows(path, fewest=12):
            if len(fields) != 12:
                raise unexpected(place, fields, "a path, a label and five points x y")
            found[_key(fields[0])] = read_numbers(place, fields[2:])
    if not found:
        return None
    return np.array([found.get(_key(name), [np.nan] * 10) for name in names]).reshape(-1, 5, 2)


def _key(path: str) -> tuple[str, ...]:
    return tuple(bare(slashed(path)).split("/")[-3:])


RFW = Format("rfw", _matches, _read)
