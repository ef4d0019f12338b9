"""Reads BFW: `<ethnicity>_<gender>/<identity>/<image>` and its table of pairs."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.io.tables import find_column
from analysis.io.text_lists import reading
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import Protocol
from analysis.protocols.pair_list import PairList
from analysis.score_files.tables_in_blocks import ScoreTable
from trainers.data.formats.folders import folder_labels
from trainers.data.formats.lfw import PairsSettings
from trainers.data.formats.pair_lists import find_named, find_one, locate, slashed, usable_pairs
from trainers.data.image_set import ImageSet
from trainers.data.images.alignment import TEMPLATE
from trainers.data.images.image_files import ImageFiles
from trainers.data.images.survey import survey
from trainers.data.reading.checking import checked_set
from trainers.data.reading.reader import Format, ReadOptions

_TABLE = "bfw*datatable*"
_TABLE_TYPES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet", ".xlsx")
# The aligned release has this width and height, with the older 96 x 112 template at the top left.
_ALIGNED_SIZE, _ALIGNED_POINTS = (108, 124), TEMPLATE - (8, 0)


def read_pair_table(path: Path) -> pd.DataFrame:
    """Read `label`, `fold`, `p1` and `p2`. The score-file reader copes with the million rows."""
    with reading(path):
        score_table = ScoreTable(path)
        names = {
            find_column(score_table.sample, name): name for name in ("label", "fold", "p1", "p2")
        }
        label, *texts = names
        table = score_table.read([label], texts).rename(columns=names)
        table["fold"] = pd.to_numeric(table["fold"].astype(str), errors="coerce")
        for name, fits in (
            ("label", table["label"].isin([0, 1])),
            ("fold", table["fold"].between(0, 100)),
            ("p1", table["p1"] != ""),
            ("p2", table["p2"] != ""),
        ):
            if not fits.all():
                raise InputError(f"{score_table.place} {fits.idxmin()} has no valid {name}.")
    return table


def _read(root: Path, options: ReadOptions) -> tuple[ImageSet, Protocol]:
    path = options.settings(PairsSettings).pairs or _find_table(root)
    table = read_pair_table(path)
    ends, listed = pd.factorize(pd.concat([table["p1"], table["p2"]]).astype(str))
    tails = [tuple(slashed(name).split("/")[-3:]) for name in listed]
    if short := [name for name, tail in zip(listed, tails, strict=True) if len(tail) < 3]:
        raise InputError(f"{path} must name <subgroup>/<identity>/<image>, not {short[0]!r}")
    parts = sorted(set(tails))
    numbers = {tail: number for number, tail in enumerate(parts)}
    pairs = np.array([numbers[tail] for tail in tails])[ends].reshape(2, -1).T

    folder, files, _ = locate(root, ["/".join(tail) for tail in parts])
    labels = folder_labels(parts)
    # The subgroups are the data set's own labels, such as asian_females.
    subgroups = [labels.group_names[group].partition("_") for group in labels.group]
    columns = {
        "ethnicity": pd.Categorical([ethnicity for ethnicity, _, _ in subgroups]),
        "gender": pd.Categorical([gender.removesuffix("s") for _, _, gender in subgroups]),
    }
    source = ImageFiles.of(folder, files)
    images, kept = checked_set(source, labels, options, _template_points(source), columns)
    # Every image has the same points, so they say nothing about yaw.
    images = replace(images, yaw=None)
    if options.protocol == "all_pairs":
        return images, AllPairs()
    within = np.equal(*labels.group[pairs].T)
    folds, mated = (table[name].to_numpy(np.int64)[within] for name in ("fold", "label"))
    if not within.any():
        raise InputError(f"{path} has no pair within a subgroup")
    published = PairList(pairs[within], folds)
    return images, usable_pairs(published, labels, kept, options.problems, mated == 1)


def _template_points(source: ImageFiles) -> NDArray[np.floating] | None:
    """Where the five points lie in each image, if this is the aligned release."""
    sizes = survey(source)[0]["size"]
    fits = (sizes == _ALIGNED_SIZE).all(axis=1)
    if 2 * fits.sum() <= sizes.any(axis=1).sum():
        return None
    return np.where(fits[:, None, None], _ALIGNED_POINTS, np.nan)


def _find_table(root: Path) -> Path:
    for suffix in _TABLE_TYPES:
        if find_named(root, _TABLE + suffix):
            return find_one(root, _TABLE + suffix)
    if find_named(root, f"{_TABLE}.pkl"):
        raise InputError(
            f"{root} holds BFW's table only as a pickle, which could run code. "
            "Put its CSV version beside it."
        )
    raise InputError(f"{root} holds no {_TABLE} of a type that is read: {', '.join(_TABLE_TYPES)}")


BFW = Format("bfw", lambda path: bool(find_named(path, _TABLE)), _read, PairsSettings)
