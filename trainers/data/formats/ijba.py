"""Reads IJB-A: `img/` and `frame/` beside `IJB-A_11_sets/split<k>/`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from analysis.errors import InputError
from analysis.io.tables import find_column, read_table
from analysis.protocols.base import Protocol
from analysis.protocols.templates import Templates
from trainers.data.formats.pair_lists import find_named, find_one, locate, slashed, usable_templates
from trainers.data.formats.template_pairs import read_whole_numbers, template_numbers
from trainers.data.image_set import ImageSet
from trainers.data.images.alignment import TEMPLATE, fit_similarity
from trainers.data.images.image_files import ImageFiles
from trainers.data.reading.checking import checked_set, label_images
from trainers.data.reading.reader import Format, FormatSettings, ReadOptions

_SPLITS = "ijb-a_11_sets"
_BOX = ["face_x", "face_y", "face_width", "face_height"]
# The subject's right eye is on the image's left.
_POINTS = [f"{point}_{axis}" for point in ("right_eye", "left_eye", "nose_base") for axis in "xy"]
_ATTRIBUTES = ["gender", "skin_tone", "age"]
# Where those points lie in the box: medians over 283 annotated faces, made symmetric.
_POINTS_IN_BOX = np.array([[0.34, 0.53], [0.66, 0.53], [0.5, 0.7]])


class IjbaSettings(FormatSettings):
    split: int | None = Field(None, ge=1, le=10)
    """For `ijba`: the one split to score, from 1 to 10.

    Default: all splits together
    """


def read_metadata(path: Path) -> pd.DataFrame:
    required = ["file", "template_id", "subject_id", "media_id", *_BOX]
    names = [*required, *_POINTS, *_ATTRIBUTES]
    table = read_table(path, text=names[:1], numeric=names[1:])
    try:
        faces = pd.DataFrame({name: table[find_column(table, name)] for name in names})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if faces.empty:
        raise InputError(f"{path} has no rows")
    for name in required:
        if (gaps := faces[name].isna()).any():
            raise InputError(f"{path}: row {gaps.argmax() + 1} below the header has no {name}")
    return faces


def five_points(faces: pd.DataFrame) -> NDArray[np.float64]:
    """Five landmarks per face, from fitting the alignment template to the eyes and the nose.

    A point that is not annotated is put at its usual place in the face box, and shifted by the
    annotated points' mean offset from their usual places.
    """
    box = faces[_BOX].to_numpy(float)[:, None]
    marked = faces[_POINTS].to_numpy(float).reshape(-1, 3, 2)
    usual = box[..., :2] + _POINTS_IN_BOX * box[..., 2:]
    is_marked = np.isfinite(marked)
    shift = np.nansum(marked - usual, axis=1) / is_marked.sum(axis=1).clip(min=1)
    points = np.where(is_marked, marked, usual + shift[:, None]) @ [1, 1j]
    template = TEMPLATE @ [1, 1j]
    turn = fit_similarity(template[:3], points)
    five = points.mean(axis=1, keepdims=True) + turn[:, None] * (template - template[:3].mean())
    return np.stack([five.real, five.imag], axis=2)


def _read(root: Path, options: ReadOptions) -> tuple[ImageSet, Protocol]:
    split, folder = options.settings(IjbaSettings).split, find_one(root, _SPLITS)
    chosen = [split] if split else [k for k in range(1, 11) if (folder / f"split{k}").is_dir()]
    if not chosen:
        raise InputError(f"{folder} holds none of split1 to split10")
    if len(chosen) > 1:
        options.problems.warn(
            f"the pairs of {len(chosen)} splits are scored together, at one threshold. Published "
            "IJB-A figures are means over splits: `split: 1` scores one."
        )
    # A template that recurs in several splits is embedded once.
    numbers: dict[tuple[object, ...], int] = {}
    tables, pairs = [], []
    for k in chosen:
        table = read_metadata(folder / f"split{k}" / f"verify_metadata_{k}.csv")
        own = {}
        for id, faces in table.groupby("template_id"):
            key = (id, *faces["file"])
            if key not in numbers:
                numbers[key] = len(numbers)
                tables.append(faces.assign(template_id=numbers[key]))
            own[id] = numbers[key]
        path = folder / f"split{k}" / f"verify_comparisons_{k}.csv"
        for rows in read_whole_numbers(path, 2):
            places = template_numbers(path, rows, np.array(list(own)))
            pairs.append(np.array(list(own.values()))[places])

    faces = pd.concat(tables)
    start, files, _ = locate(root, [slashed(name) for name in faces["file"]])
    columns = {
        name: pd.Categorical(faces[name].map("{:g}".format, na_action="ignore"))
        for name in _ATTRIBUTES
    }
    labels = label_images([f"{subject:.0f}" for subject in faces["subject_id"]])
    source = ImageFiles.of(start, files)
    images, kept = checked_set(source, labels, options, five_points(faces), columns)
    protocol = Templates(
        faces["template_id"].to_numpy(np.int64),
        faces["media_id"].to_numpy(np.int64),
        np.ones(len(faces), np.float32),
        None if options.protocol == "all_pairs" else np.concatenate(pairs),
    )
    # The five points always have the template's frontal shape, so they say nothing about yaw.
    images = replace(images, local_names=True, yaw=None)
    return images, usable_templates(protocol, kept, options.problems)


IJBA = Format("ijba", lambda path: bool(find_named(path, _SPLITS)), _read, IjbaSettings)
