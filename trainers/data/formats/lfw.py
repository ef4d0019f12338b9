"""Reads LFW: `<Name>/<Name>_0001.jpg` and `pairs.txt`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from analysis.errors import InputError
from analysis.measures.folds import FOLDS
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import Protocol
from analysis.protocols.pair_list import PairList
from trainers.data.formats.folders import folder_labels, index_files
from trainers.data.formats.pair_lists import (
    locate,
    number_pairs,
    read_rows,
    unexpected,
    unwrapped,
    usable_pairs,
    with_missing,
)
from trainers.data.image_set import ImageSet
from trainers.data.images.image_files import ImageFiles
from trainers.data.reading.checking import checked_set
from trainers.data.reading.reader import Format, FormatSettings, ReadOptions

_LISTS = ("pairs.txt", "lfw_pairs.txt")


class PairsSettings(FormatSettings):
    pairs: Path | None = None
    """For `lfw`, `calfw`, `cplfw` and `bfw`: the path of the pair list.

    Default: found beside the images
    """


def numbered_pairs(rows: Iterable[tuple[str, list[str]]]) -> Iterator[tuple[str, str]]:
    """Yield the two image paths of each line `name 1 2` or `name 1 other 2`."""
    for place, fields in rows:
        match fields:
            case [name, first, second] if (first + second).isdecimal():
                yield _path(name, first), _path(name, second)
            case [name, first, other, second] if (first + second).isdecimal():
                yield _path(name, first), _path(other, second)
            case _:
                raise unexpected(place, fields, "'name 1 2' or 'name 1 other 2'")


def read_lfw_list(path: Path) -> tuple[list[tuple[str, str]], int]:
    """The pairs and the number of folds. LFW's development lists have a single fold."""
    rows = list(read_rows(path, fewest=2))
    place, header = rows[0]
    if len(header) > 2 or not "".join(header).isdecimal():
        return list(numbered_pairs(rows)), FOLDS
    folds, size = int(header[0]) if len(header) == 2 else 1, int(header[-1])
    pairs = list(numbered_pairs(rows[1:]))
    if not pairs or len(pairs) != 2 * folds * size:
        raise InputError(
            f"{place} promises {2 * folds * size:,} pairs, but {len(pairs):,} follow. "
            "Is the file cut off?"
        )
    return pairs, folds


def _path(name: str, number: str) -> str:
    return f"{name}/{name}_{number.lstrip('0'):0>4}.jpg"


def _find_list(root: Path) -> Path | None:
    places = (folder / name for folder in (root, unwrapped(root, "pairs.txt")) for name in _LISTS)
    return next(filter(Path.is_file, places), None)


def _read(root: Path, options: ReadOptions) -> tuple[ImageSet, Protocol]:
    path = options.settings(PairsSettings).pairs or _find_list(root)
    if path is None:
        raise InputError(f"{root} holds no pairs.txt. Give its place as `pairs`.")
    listed, folds = read_lfw_list(path)
    names, pairs = number_pairs(listed)
    folder, files, everything = locate(root, names)
    if options.protocol == "all_pairs":
        return index_files(folder, with_missing(everything, files), options), AllPairs()
    labels = folder_labels([tuple(name.split("/")) for name in names])
    images, kept = checked_set(ImageFiles.of(folder, files), labels, options)
    published = PairList(pairs, np.arange(len(pairs)) * folds // len(pairs))
    return images, usable_pairs(published, labels, kept, options.problems)


LFW = Format("lfw", lambda path: _find_list(path) is not None, _read, PairsSettings)
