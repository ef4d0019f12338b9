"""Reads CALFW and CPLFW: a flat folder of images, and a list with two lines for each pair."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.io.text_lists import plain
from analysis.measures.folds import contiguous_folds
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import Protocol
from analysis.protocols.pair_list import PairList
from trainers.data.formats.lfw import PairsSettings
from trainers.data.formats.pair_lists import (
    bare,
    check_balance,
    find_named,
    find_one,
    locate,
    number_pairs,
    read_rows,
    unexpected,
    usable_pairs,
    with_missing,
)
from trainers.data.image_set import ImageSet
from trainers.data.images.image_files import ImageFiles
from trainers.data.reading.checking import checked_set, label_images
from trainers.data.reading.reader import Format, ReadOptions


def read_two_line_list(path: Path) -> tuple[list[tuple[str, str]], NDArray[np.bool_]]:
    """The pairs, and which of them are mated."""
    rows = list(read_rows(path, fewest=2))
    for place, fields in rows:
        if len(fields) != 2 or not fields[1].isdecimal():
            raise unexpected(place, fields, "an image and a number, as in 'Jane_Doe_1.jpg 1'")
    # CALFW gives a mated pair's fold where CPLFW gives 1.
    names, flags = [fields[0] for _, fields in rows], [f[1].strip("0") != "" for _, f in rows]
    for second in range(1, len(rows), 2):
        if flags[second] != flags[second - 1]:
            raise InputError(
                f"{rows[second][0]}: a pair's two lines disagree on whether it is mated. "
                "Is a line missing above?"
            )
    if len(rows) % 2:
        raise InputError(f"{rows[-1][0]}: the last pair lacks its second line")
    return list(zip(names[::2], names[1::2], strict=True)), np.array(flags[::2])


def folds_by_class(mated: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The list has all mated pairs first, so fold k takes the k-th tenth of each kind of pair."""
    folds = np.zeros(len(mated), np.intp)
    for kind in (mated, ~mated):
        folds[kind] = contiguous_folds(int(kind.sum()))
    return folds


def _people(names: Sequence[str]) -> list[str]:
    return [bare(plain(name)).rsplit("_", 1)[0] for name in names]


def _read(list_name: str, root: Path, options: ReadOptions) -> tuple[ImageSet, Protocol]:
    path = options.settings(PairsSettings).pairs or find_one(root, list_name)
    listed, mated = read_two_line_list(path)
    names, pairs = number_pairs(listed)
    folder, files, everything = locate(root, names)
    if options.protocol == "all_pairs":
        names = files = ["/".join(parts) for parts in with_missing(everything, files)]
    labels = label_images(_people(names))
    images, kept = checked_set(ImageFiles.of(folder, files), labels, options)
    if options.protocol == "all_pairs":
        return images, AllPairs()
    published = PairList(pairs, folds_by_class(mated))
    usable = usable_pairs(published, labels, kept, options.problems, mated)
    check_balance(path, mated, options.problems)
    return images, usable


def _format(name: str) -> Format:
    list_name = f"pairs_{name}.txt"
    return Format(
        name,
        lambda path: bool(find_named(path, list_name)),
        partial(_read, list_name),
        PairsSettings,
    )


CALFW, CPLFW = _format("calfw"), _format("cplfw")
