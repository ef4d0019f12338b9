"""Joins a table of further labels onto a data set's images."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.errors import InputError, name_some
from analysis.io.text_lists import plain
from trainers.data.image_set import ImageSet
from trainers.data.images.encoded import EncodedImages
from trainers.data.images.image_files import SUFFIXES
from trainers.data.overlap import repeated
from trainers.data.reading.checking import Mask, with_landmarks
from trainers.data.reading.image_tables import IDENTITY, PATH, attributes, read_image_table
from trainers.data.reading.reader import ReadOptions
from trainers.data.variations import GROUP


def join_labels(images: ImageSet, path: Path, options: ReadOptions) -> tuple[ImageSet, Mask]:
    """Add the table's labels to the images. The mask marks those that can still be aligned.

    A row describes one image, by `path`, or all the images of an `identity`.
    """
    table = read_image_table(path)
    if not len(table):
        raise InputError(f"{path} has no rows below its header")
    if PATH in table:
        if not isinstance(images.source, EncodedImages):
            raise InputError(f"{path} needs a column called `identity`: these images have no paths")
        names = list(images.source.all_names())
        names = [names[row] for row in images.rows.tolist()]
        _refuse_shared_files(names, images.labels.identity.tolist(), path)
        rows = rows_by_path(table, names, path)
    elif IDENTITY in table:
        own = images.labels.identity_names
        rows = _matching(table, table[IDENTITY].tolist(), list(own), path)
        rows = rows.iloc[images.labels.identity]
    else:
        raise InputError(f"{path} needs a column called `path` or `identity`")
    if unlabelled := int((absent := rows.isna().all(axis=1)).sum()):
        options.problems.warn(
            f"{path} has no row for {unlabelled:,} of {len(images):,} images, such as "
            f"{rows.index[absent][0]}. They are unlabelled.",
            rows.index[absent].unique().tolist(),
        )
    if len(images.labels.group_names) > 1:
        rows = rows.drop(columns=GROUP, errors="ignore")
    found = attributes(rows, path)
    yaw = images.yaw if found.yaw is None else found.yaw
    images = replace(images, yaw=yaw, columns={**images.columns, **found.columns})
    kept = np.ones(len(images), bool)
    if found.landmarks is None or not isinstance(images.source, EncodedImages):
        return images, kept
    return with_landmarks(images, found.landmarks, kept, options)


def rows_by_path(table: pd.DataFrame, names: Iterable[str], path: Path) -> pd.DataFrame:
    """Find each image's row, comparing as few trailing parts of the paths as tell them apart."""
    own, listed = [plain(name) for name in names], table[PATH].tolist()
    # A file may be in a set several times, as in IJB-A's templates.
    files = list(dict.fromkeys(own))
    if not any(name.lower().endswith(SUFFIXES) for name in listed):
        own, files = ([name.rpartition(".")[0] or name for name in each] for each in (own, files))
    deepest = min(_usual_depth(own), _usual_depth(listed))
    depth = min(2, deepest)
    while True:
        file_keys, keys = _tails(files, depth), _tails(listed, depth)
        is_clear = len(set(file_keys)) == len(files)
        if depth == deepest and not is_clear:
            twice = Counter(file_keys).most_common(1)[0][0]
            raise InputError(f"several images end in {twice}. Give more of each path in {path}.")
        if is_clear and (depth == deepest or len(set(keys)) == len(set(listed))):
            return _matching(table, keys, _tails(own, depth), path)
        depth += 1


def _refuse_shared_files(names: list[str], identities: list[int], path: Path) -> None:
    """A row for a photograph of two people would give one of them the other's labels."""
    if len(set(names)) == len(names):
        return
    if shared := repeated(name for name, _ in dict.fromkeys(zip(names, identities, strict=True))):
        raise InputError(
            f"several people are cropped from {name_some(shared)}. In {path}, replace the column "
            "`path` by `identity`."
        )


def _matching(table: pd.DataFrame, keys: list[str], own: list[str], path: Path) -> pd.DataFrame:
    """The row whose key equals each entry of `own`, or a row of NaN where there is none."""
    table = table.drop(columns=[PATH, IDENTITY], errors="ignore").assign(**{PATH: keys})
    table = table[table[PATH].isin(own)].set_index(PATH, drop=False)
    if not len(table):
        raise InputError(f"no row of {path} names one of the data set's images, such as {own[0]}")
    return without_repeats(table, path).reindex(own)


def without_repeats(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Keep one row for each `path`, and refuse repeated rows that disagree."""
    again = table[table[PATH].duplicated(keep=False)].astype(str).drop_duplicates()[PATH]
    if len(twice := again[again.duplicated()].unique()):
        raise InputError(f"{path} has rows that disagree about {name_some(list(twice))}")
    return table[~table[PATH].duplicated()]


def _usual_depth(paths: list[str]) -> int:
    return max(Counter(path.count("/") + 1 for path in paths).most_common(1) or [(1, 0)])[0]


def _tails(paths: list[str], parts: int) -> list[str]:
    return ["/".join(path.rsplit("/", parts)[-parts:]) for path in paths]
